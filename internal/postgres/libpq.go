package postgres

import (
	"context"
	"crypto/tls"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// clientOptions are options of libpq itself that the driver does not know, and would send to the server as settings.
type clientOptions map[string]string

// take removes an option, and falls back on its variable if it has one.
func (o clientOptions) take(name, variable string) string {
	value, set := o[name]
	delete(o, name)
	if !set {
		return os.Getenv(variable)
	}
	return value
}

// applyClientOptions honours those options, passes over the ones that change nothing here, and refuses a protection
// that it cannot give.
func applyClientOptions(parsed *pgconn.Config) error {
	options := clientOptions(parsed.RuntimeParams)
	for _, name := range []string{"fallback_application_name", "load_balance_hosts", "sslcompression", "gsslib", "gssdelegation"} {
		delete(options, name)
	}
	for name, variable := range map[string]string{"sslcrl": "PGSSLCRL", "sslcrldir": "PGSSLCRLDIR", "requirepeer": "PGREQUIREPEER"} {
		if options.take(name, variable) != "" {
			return event.Mistakef("libpq's %s is not supported: remove it from postgres.url, and unset %s", name, variable)
		}
	}
	if options.take("gssencmode", "PGGSSENCMODE") == "require" {
		return event.Mistakef("libpq's gssencmode=require is not supported: use sslmode=verify-full in postgres.url")
	}
	if addr := options.take("hostaddr", "PGHOSTADDR"); addr != "" {
		if net.ParseIP(addr) == nil || strings.HasPrefix(parsed.Host, "/") {
			return event.Mistakef("libpq's hostaddr is supported only as one IP address, beside a host name: correct postgres.url")
		}
		parsed.LookupFunc = func(context.Context, string) ([]string, error) { return []string{addr}, nil }
	}
	if err := options.applyKeepalives(parsed); err != nil {
		return err
	}
	return options.applyTLSVersions(parsed)
}

func (o clientOptions) applyKeepalives(parsed *pgconn.Config) error {
	numbers := map[string]int{}
	for _, name := range []string{"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"} {
		if value := o.take(name, ""); value != "" {
			number, err := strconv.Atoi(value)
			if err != nil {
				return event.Mistakef("%s in postgres.url is not a whole number: correct it", name)
			}
			numbers[name] = number
		}
	}
	if len(numbers) == 0 {
		return nil
	}
	on, said := numbers["keepalives"]
	dialer := net.Dialer{KeepAlive: -1, KeepAliveConfig: net.KeepAliveConfig{
		Enable:   on != 0 || !said,
		Idle:     time.Duration(numbers["keepalives_idle"]) * time.Second,
		Interval: time.Duration(numbers["keepalives_interval"]) * time.Second,
		Count:    numbers["keepalives_count"],
	}}
	parsed.DialFunc = dialer.DialContext
	return nil
}

var tlsVersions = map[string]uint16{"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13}

func (o clientOptions) applyTLSVersions(parsed *pgconn.Config) error {
	lowest, knownLowest := tlsVersions[strings.ToLower(o.take("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"))]
	highest, knownHighest := tlsVersions[strings.ToLower(o.take("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"))]
	if !knownLowest || !knownHighest {
		return event.Mistakef("ssl_min_protocol_version and ssl_max_protocol_version take TLSv1.2 or TLSv1.3: correct postgres.url")
	}
	for _, target := range append([]*pgconn.FallbackConfig{{TLSConfig: parsed.TLSConfig}}, parsed.Fallbacks...) {
		if target.TLSConfig != nil {
			target.TLSConfig.MinVersion, target.TLSConfig.MaxVersion = max(lowest, tls.VersionTLS12), highest
		}
	}
	return nil
}
