package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

const (
	rightSecret = "right-secret"
	wrongSecret = "wrong-secret"
	// loginLifetime is how long the secure broker honours a SASL login.
	loginLifetime = 3 * time.Second
)

// secureKafka is a broker whose listener MUTUAL wants a client certificate, and whose listener LOGIN wants SASL over TLS.
type secureKafka struct {
	*bed.Kafka
	authority identity
	caFile    string
}

func startSecureKafka(t *testing.T) secureKafka {
	t.Helper()
	const modules = "org.apache.kafka.common.security."
	authority := newAuthority(t)
	server, caFile := authority.issue(t, "broker"), bed.WriteFile(t, "ca.pem", authority.cert)
	return secureKafka{authority: authority, caFile: caFile, Kafka: bed.StartKafka(t, bed.KafkaOptions{
		Listeners: map[string]string{"MUTUAL": "SSL", "LOGIN": "SASL_SSL"},
		Steady:    true,
		FormatArgs: []string{
			"--add-scram", "SCRAM-SHA-256=[name=relay,password=" + rightSecret + "]",
			"--add-scram", "SCRAM-SHA-512=[name=relay,password=" + rightSecret + "]",
		},
		Settings: bed.Settings{
			"ssl.keystore.type":         "PEM",
			"ssl.keystore.location":     bed.WriteFile(t, "broker.pem", server.key+server.cert),
			"ssl.truststore.type":       "PEM",
			"ssl.truststore.location":   caFile,
			"connections.max.reauth.ms": fmt.Sprint(loginLifetime.Milliseconds()),
			"sasl.enabled.mechanisms":   "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",

			"listener.name.mutual.ssl.client.auth":               "required",
			"listener.name.login.plain.sasl.jaas.config":         modules + `plain.PlainLoginModule required user_relay="` + rightSecret + `";`,
			"listener.name.login.scram-sha-256.sasl.jaas.config": modules + "scram.ScramLoginModule required;",
			"listener.name.login.scram-sha-512.sasl.jaas.config": modules + "scram.ScramLoginModule required;",
			"listener.name.login.oauthbearer.sasl.jaas.config":   modules + `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";`,
		},
	})}
}

func (k secureKafka) setup(t *testing.T, listener string, changes bed.Config) *fixture {
	t.Helper()
	t.Parallel()
	f := setupOn(t, sharedPostgres(), k.Kafka)
	f.config = f.config.With(bed.Config{
		"kafka.brokers": k.ListenerAddrs(listener), "kafka.tls.enabled": true, "kafka.tls.ca_file": k.caFile, "source.backfill": "all",
	}).With(changes)
	return f
}

// assertRecovers starts a relay that must fail with a log line that has the given parts, and deliver once cured.
func (f *fixture) assertRecovers(cure func(), parts ...string) *bed.Relay {
	f.t.Helper()
	f.insert(5, "order-1")
	relay := f.launch()
	relay.WaitLog(parts...)
	cure()
	f.assertDelivered()
	if log := relay.Log(); strings.Contains(log, rightSecret) || strings.Contains(log, wrongSecret) || strings.Contains(log, "X-Amz-Signature") {
		f.t.Error("the log holds a secret")
	}
	return relay
}

const kafkaRefusal = "authentication to Kafka failed"

func TestSecureKafka(t *testing.T) {
	t.Parallel()
	k := startSecureKafka(t)
	t.Run("client certificate", k.testClientCertificate)
	t.Run("unknown authority", k.testUnknownAuthority)
	t.Run("oauthbearer", k.testOAuth)
	t.Run("logins that expire", k.testExpiry)
	t.Run("wrong settings", k.testWrongSettings)
	for _, mechanism := range []string{"plain", "scram-sha-256", "scram-sha-512"} {
		t.Run(mechanism, func(t *testing.T) {
			file := bed.WriteFile(t, "password", wrongSecret)
			f := k.setup(t, "LOGIN", bed.Config{"kafka.sasl.mechanism": mechanism, "kafka.sasl.username": "relay", "kafka.sasl.password_file": file})
			f.assertRecovers(func() { rotate(t, file, rightSecret+"\r\n") }, kafkaRefusal)
		})
	}
}

func (k secureKafka) testClientCertificate(t *testing.T) {
	stranger, known := newAuthority(t).issue(t, "relay"), k.authority.issue(t, "relay")
	file := bed.WriteFile(t, "client.pem", stranger.cert+stranger.key)
	f := k.setup(t, "MUTUAL", bed.Config{"kafka.tls.cert_file": file, "kafka.tls.key_file": file})
	f.assertRecovers(func() { rotate(t, file, known.cert+known.key) }, kafkaRefusal, "cert_file")
}

var plainLogin = bed.Config{"kafka.sasl.mechanism": "plain", "kafka.sasl.username": "relay", "kafka.sasl.password": rightSecret}

func (k secureKafka) testUnknownAuthority(t *testing.T) {
	file := bed.WriteFile(t, "ca.pem", newAuthority(t).cert)
	f := k.setup(t, "LOGIN", plainLogin.With(bed.Config{"kafka.tls.ca_file": file}))
	f.assertRecovers(func() { rotate(t, file, k.authority.cert) }, "unknown authority", "kafka.tls.ca_file")
}

func (k secureKafka) testWrongSettings(t *testing.T) {
	f := k.setup(t, "LOGIN", plainLogin.With(bed.Config{"inbox.consumer": "billing", "inbox.topics": []string{"any"}}))
	f.mustRun("init", "--inbox")
	for message, changes := range map[string]bed.Config{
		"unknown authority":       {"kafka.tls.ca_file": nil},
		"to match localhost":      {"kafka.brokers": []string{strings.Replace(k.ListenerAddrs("LOGIN")[0], "127.0.0.1", "localhost", 1)}},
		"the broker expects TLS":  {"kafka.tls.enabled": false, "kafka.tls.ca_file": nil},
		"unset kafka.tls.enabled": {"kafka.brokers": k.Addrs()},
		"set kafka.sasl":          {"kafka.sasl.mechanism": nil, "kafka.sasl.username": nil, "kafka.sasl.password": nil},
		"cert_file":               {"kafka.brokers": k.ListenerAddrs("MUTUAL")},
		"takes no login":          {"kafka.brokers": k.Addrs(), "kafka.tls.enabled": false, "kafka.tls.ca_file": nil},
	} {
		copier := f.binary.Launch(t, f.config.With(changes), "inbox")
		copier.WaitLog(message)
		copier.Kill()
	}
}

// Both directions keep flowing, with no repeat and no broken connection, while several logins run out.
func (k secureKafka) testExpiry(t *testing.T) {
	f := k.setup(t, "LOGIN", plainLogin)
	f.addInbox()
	relay, copier := f.start(), f.startInbox()
	count := 0
	for started := time.Now(); time.Since(started) < 3*loginLifetime; time.Sleep(200 * time.Millisecond) {
		count += len(f.insert(1, "order-1"))
	}
	f.assertDeliveredOnce()
	f.db.Await("SELECT count(*) = $1 FROM inbox", count)
	// A starved process can still miss one expiry, but it does not miss them all.
	if broken := regexp.MustCompile(`(?m)^.*(EOF|connection reset).*$`).FindAllString(relay.Log()+copier.Log(), -1); len(broken) > 1 {
		t.Errorf("the broker hung up on expired logins: %q", broken)
	}
}

func (k secureKafka) testOAuth(t *testing.T) {
	var expired atomic.Bool
	expired.Store(true)
	tokens := httptest.NewUnstartedServer(tokenHandler(&expired))
	tokens.TLS = k.authority.issue(t, "tokens").serverTLS()
	tokens.StartTLS()
	t.Cleanup(tokens.Close)
	file := bed.WriteFile(t, "secret", wrongSecret)
	f := k.setup(t, "LOGIN", bed.Config{
		"kafka.sasl.mechanism": "oauthbearer", "kafka.sasl.token_url": tokens.URL, "kafka.sasl.username": "relay",
		"kafka.sasl.password_file": file, "kafka.sasl.scopes": []string{"kafka"}, "kafka.sasl.extensions": []string{"logicalCluster=one"},
	})
	f.assertRecovers(func() {
		rotate(t, file, rightSecret)
		f.addInbox()
		f.binary.Launch(t, f.config, "inbox").WaitLog(kafkaRefusal, "refuses the token", "invalid_token")
		expired.Store(false)
	}, kafkaRefusal, "401", "invalid_client")
}

// tokenHandler grants the unsigned tokens that a broker takes by default.
func tokenHandler(expired *atomic.Bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		id, secret, _ := r.BasicAuth()
		if id != "relay" || secret != rightSecret || r.PostFormValue("grant_type") != "client_credentials" || r.PostFormValue("scope") != "kafka" {
			w.WriteHeader(http.StatusUnauthorized)
			_ = json.NewEncoder(w).Encode(map[string]string{"error": "invalid_client", "error_description": "unknown secret " + wrongSecret})
			return
		}
		expiry := time.Now().Add(time.Hour)
		if expired.Load() {
			expiry = time.Now().Add(-time.Hour)
		}
		encode := base64.RawURLEncoding.EncodeToString
		token := encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":"relay","exp":%d}`, expiry.Unix())) + "."
		_ = json.NewEncoder(w).Encode(map[string]string{"access_token": token, "token_type": "Bearer"})
	}
}
