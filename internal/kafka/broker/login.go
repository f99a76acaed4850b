package broker

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
	"github.com/segmentio/kafka-go/protocol/saslhandshake"
	"github.com/xdg-go/scram"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/config/awsauth"
	"github.com/outbox-relay/outbox-relay/internal/event"
)

// login is one SASL exchange on a new connection.
type login struct {
	wire *protocol.Conn
	// timeout bounds the fetching of a token.
	timeout time.Duration
	// lifetime is how long the broker will honour the login, or zero for ever.
	lifetime time.Duration
}

func wantsLogin(cfg config.SASL) bool { return cfg.Mechanism != "" && cfg.Mechanism != "none" }

// logIn authenticates with credentials read afresh. It returns when to stop using the connection, or zero for never.
func logIn(ctx context.Context, wire *protocol.Conn, cfg config.Kafka, timeout time.Duration) (time.Time, error) {
	if !wantsLogin(cfg.SASL) {
		return time.Time{}, nil
	}
	started := time.Now()
	l := login{wire: wire, timeout: timeout}
	if err := l.run(ctx, cfg.SASL, cfg.TLS); err != nil || l.lifetime == 0 {
		return time.Time{}, err
	}
	// The margin lets a request that starts just in time arrive in time.
	return started.Add(l.lifetime * 3 / 4), nil
}

func (l *login) run(ctx context.Context, cfg config.SASL, trust config.TLS) error {
	if cfg.PasswordFile != "" {
		var err error
		if cfg.Password, err = config.ReadSecret("kafka.sasl.password_file", cfg.PasswordFile); err != nil {
			return err
		}
	}
	switch cfg.Mechanism {
	case "plain":
		return l.plain(cfg)
	case "scram-sha-256":
		return l.scram(cfg, scram.SHA256)
	case "scram-sha-512":
		return l.scram(cfg, scram.SHA512)
	case "oauthbearer":
		token, err := fetchToken(ctx, cfg, trust.CAFile, l.timeout)
		if err != nil {
			return err
		}
		return l.bearer(token, cfg.Extensions)
	case "aws-msk-iam":
		token, err := awsauth.MSKToken(ctx, cfg.AWSRegion)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrAuthentication, err)
		}
		return l.bearer(token, nil)
	default:
		return event.Mistakef("kafka.sasl.mechanism %q is not known", cfg.Mechanism)
	}
}

func (l *login) plain(cfg config.SASL) error {
	if err := l.choose("PLAIN"); err != nil {
		return err
	}
	_, err := l.send("\x00" + cfg.Username + "\x00" + string(cfg.Password))
	return err
}

func (l *login) scram(cfg config.SASL, hash scram.HashGeneratorFcn) error {
	if err := l.choose(strings.ToUpper(cfg.Mechanism)); err != nil {
		return err
	}
	// Kafka hashes a password's bytes as they are, without SASLprep.
	client, err := hash.NewClientUnprepped(cfg.Username, string(cfg.Password), "")
	if err != nil {
		return err
	}
	conversation := client.NewConversation()
	for challenge := ""; ; {
		response, err := conversation.Step(challenge)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrAuthentication, err)
		}
		if conversation.Done() {
			return nil
		}
		if challenge, err = l.send(response); err != nil {
			return err
		}
	}
}

// bearer logs in as RFC 7628 says.
func (l *login) bearer(token config.Secret, extensions []string) error {
	if err := l.choose("OAUTHBEARER"); err != nil {
		return err
	}
	pairs := append([]string{"auth=Bearer " + string(token)}, extensions...)
	refusal, err := l.send("n,,\x01" + strings.Join(pairs, "\x01") + "\x01\x01")
	if refusal != "" {
		return fmt.Errorf("%w: the broker refuses the token with %s", ErrAuthentication, refusal)
	}
	return err
}

func (l *login) choose(mechanism string) error {
	message, err := l.wire.RoundTrip(&saslhandshake.Request{Mechanism: mechanism})
	if err != nil {
		return fmt.Errorf("start the login: %w", err)
	}
	switch res := message.(*saslhandshake.Response); {
	case res.ErrorCode == 0:
		return nil
	case len(res.Mechanisms) == 0:
		return fmt.Errorf("%w: the broker takes no login on this port: check kafka.brokers and kafka.sasl.mechanism", ErrAuthentication)
	default:
		return fmt.Errorf("%w: the broker offers %s, not %s: change kafka.sasl.mechanism",
			ErrAuthentication, strings.Join(res.Mechanisms, ", "), mechanism)
	}
}

// send returns the broker's next challenge.
func (l *login) send(response string) (string, error) {
	message, err := l.wire.RoundTrip(&saslauthenticate.Request{AuthBytes: []byte(response)})
	if err != nil {
		return "", fmt.Errorf("log in: %w", err)
	}
	res := message.(*saslauthenticate.Response)
	if res.ErrorCode != 0 {
		return "", fmt.Errorf("%w: the broker says %q: check the credentials under kafka.sasl", ErrAuthentication, res.ErrorMessage)
	}
	l.lifetime = time.Duration(res.SessionLifetimeMs) * time.Millisecond
	return string(res.AuthBytes), nil
}
