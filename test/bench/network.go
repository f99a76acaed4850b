package main

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

const tlsListener = "SECURE"

// path is what lies between a contender and the servers. A delay is that of a round trip.
type path struct {
	toKafka, toPostgres time.Duration
	// tls is for Kafka, and does not combine with a delay.
	tls bool
}

var direct path

// endpoints are where a path begins. CAFile is empty without TLS.
type endpoints struct{ kafka, postgres, caFile string }

func (p path) open(r *rig) endpoints {
	e := endpoints{kafka: r.kafka.Addrs()[0], postgres: r.postgres.Addr}
	if p.tls {
		e.kafka, e.caFile = r.kafka.ListenerAddrs(tlsListener)[0], r.caFile
	}
	if p.toKafka > 0 {
		// The broker advertises the address of the bed's link, whose small buffer would cap the rate. The proxy takes its place.
		link := r.kafka.Link(r.t)
		link.Cut()
		e.kafka = link.Addr
		proxy{upstream: r.kafka.ListenerAddrs("LINK0")[0], oneWay: p.toKafka / 2}.serve(r.t, e.kafka)
	}
	if p.toPostgres > 0 {
		e.postgres = bed.FreeAddr(r.t)
		proxy{upstream: r.postgres.Addr, oneWay: p.toPostgres / 2, gather: true}.serve(r.t, e.postgres)
	}
	return e
}

func (e endpoints) relay(o *outbox) bed.Config {
	config := bed.Config{"postgres.url": o.URLVia(e.postgres), "kafka.brokers": []string{e.kafka}}
	if e.caFile != "" {
		config["kafka.tls.enabled"], config["kafka.tls.ca_file"] = true, e.caFile
	}
	return config
}

func (e endpoints) debezium() bed.Settings {
	_, port, _ := net.SplitHostPort(e.postgres)
	settings := bed.Settings{"database.port": port, "producer.override.bootstrap.servers": e.kafka}
	if e.caFile == "" {
		return settings
	}
	return settings.With(bed.Settings{
		"producer.override.security.protocol":       "SSL",
		"producer.override.ssl.truststore.type":     "PEM",
		"producer.override.ssl.truststore.location": e.caFile,
	})
}

// proxy delays each direction, and has room for all that a fast link holds meanwhile.
type proxy struct {
	upstream string
	oneWay   time.Duration
	// gather rests after a short read. The walsender sends row by row, and a read for each would take a whole core.
	gather bool
}

func (p proxy) serve(t bed.T, addr string) {
	listener, err := net.Listen("tcp", addr)
	bed.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", p.upstream)
			if err != nil {
				_ = client.Close()
				continue
			}
			go p.forward(client, server)
			go p.forward(server, client)
		}
	}()
}

func (p proxy) forward(from, to net.Conn) {
	type parcel struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan parcel, 1024)
	go func() {
		defer close(inFlight)
		for buffer := make([]byte, 256<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			inFlight <- parcel{bytes.Clone(buffer[:n]), time.Now().Add(p.oneWay)}
			if p.gather && n < len(buffer) {
				time.Sleep(time.Millisecond)
			}
		}
	}()
	defer to.Close()
	for next := range inFlight {
		time.Sleep(time.Until(next.due))
		if _, err := to.Write(next.data); err != nil {
			_ = from.Close()
		}
	}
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
