package postgres

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/config/awsauth"
	"github.com/outbox-relay/outbox-relay/internal/event"
)

// Role returns the role that the settings log in as, without connecting.
func Role(cfg config.Postgres) (string, error) {
	parsed, err := pgconn.ParseConfig(string(cfg.URL))
	if err != nil {
		return "", explainURL(err)
	}
	return parsed.User, nil
}

func supplyPassword(ctx context.Context, cfg config.Postgres, parsed *pgx.ConnConfig) (err error) {
	password := config.Secret(parsed.Password)
	switch {
	case cfg.Auth == config.AuthRDSIAM:
		password, err = rdsToken(ctx, cfg.AWSRegion, &parsed.Config)
	case cfg.PasswordFile != "":
		password, err = config.ReadSecret("postgres.password_file", cfg.PasswordFile)
	}
	parsed.Password = string(password)
	return err
}

// rdsToken also rules out a connection without TLS, since the server asks for the token as it is.
func rdsToken(ctx context.Context, region string, parsed *pgconn.Config) (config.Secret, error) {
	if parsed.TLSConfig == nil {
		return "", event.Mistakef("postgres.auth aws-rds-iam needs TLS: add sslmode=verify-full and sslrootcert to postgres.url")
	}
	if slices.ContainsFunc(parsed.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.Host != parsed.Host || f.Port != parsed.Port }) {
		return "", event.Mistakef("postgres.auth aws-rds-iam signs for one host: name only the writer endpoint in postgres.url")
	}
	parsed.Fallbacks = nil
	token, err := awsauth.RDSToken(ctx, region, net.JoinHostPort(parsed.Host, strconv.Itoa(int(parsed.Port))), parsed.User)
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrAuthentication, err)
	}
	return token, nil
}
