package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"strings"
	"time"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

const tlsListener, farListener = "SECURE", "FAR"

// path is what lies between a contender and the servers. A delay is that of a round trip.
type path struct {
	toKafka, toPostgres time.Duration
	// kafkaTLS does not combine with a delay.
	kafkaTLS, postgresTLS bool
}

var direct path

// endpoints are where a path begins. caFile is empty without TLS to Kafka.
type endpoints struct{ kafka, postgres, sslMode, caFile string }

func (p path) open(r *rig) endpoints {
	e := endpoints{kafka: r.kafka.Addrs()[0], postgres: r.postgres.Addr, sslMode: "disable"}
	if p.postgresTLS {
		e.sslMode = "require"
	}
	if p.kafkaTLS {
		e.kafka, e.caFile = r.kafka.ListenerAddrs(tlsListener)[0], r.caFile
	}
	if p.toKafka > 0 {
		e.kafka = throughWire(r.kafka.ListenerAddrs(farListener)[0])
	}
	if p.toPostgres > 0 {
		e.postgres = throughWire(e.postgres)
	}
	if roundTrip := max(p.toKafka, p.toPostgres); roundTrip > 0 {
		layWire(r.t, roundTrip)
	}
	return e
}

func throughWire(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return net.JoinHostPort(farHost, port)
}

func (e endpoints) url(o *outbox) string {
	return strings.Replace(o.URLVia(e.postgres), "sslmode=disable", "sslmode="+e.sslMode, 1)
}

func (e endpoints) relay(o *outbox) bed.Config {
	config := bed.Config{"postgres.url": e.url(o), "kafka.brokers": []string{e.kafka}}
	if e.caFile != "" {
		config["kafka.tls.enabled"], config["kafka.tls.ca_file"] = true, e.caFile
	}
	return config
}

func (e endpoints) debezium() bed.Settings {
	host, port, _ := net.SplitHostPort(e.postgres)
	settings := bed.Settings{"database.hostname": host, "database.port": port, "database.sslmode": e.sslMode, "producer.override.bootstrap.servers": e.kafka}
	if e.caFile == "" {
		return settings
	}
	return settings.With(bed.Settings{
		"producer.override.security.protocol":       "SSL",
		"producer.override.ssl.truststore.type":     "PEM",
		"producer.override.ssl.truststore.location": e.caFile,
	})
}

// selfSigned returns a certificate for loopback and its key, as PEM.
func selfSigned(t bed.T) (certificate, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	bed.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "broker"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	certificateDER, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	bed.Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	bed.Must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateDER})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}
