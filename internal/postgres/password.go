package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

func supplyPassword(_ context.Context, cfg config.Postgres, parsed *pgx.ConnConfig) error {
	if cfg.PasswordFile == "" {
		return nil
	}
	password, err := config.ReadSecret("postgres.password_file", cfg.PasswordFile)
	parsed.Password = string(password)
	return err
}
