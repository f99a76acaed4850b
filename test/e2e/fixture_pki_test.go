package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"testing"
	"time"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// identity is a certificate with its key, each in PEM form.
type identity struct {
	cert, key string
	parsed    tls.Certificate
}

func newAuthority(t bed.T) identity {
	t.Helper()
	return certify(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
}

// issue has an authority sign an identity that suits a client, or a server at 127.0.0.1.
func (id identity) issue(t bed.T, name string) identity {
	t.Helper()
	return certify(t, &x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}, &id.parsed)
}

func certify(t bed.T, template *x509.Certificate, signer *tls.Certificate) identity {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	bed.Must(t, err)
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	certDER, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	bed.Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	bed.Must(t, err)
	id := identity{
		cert: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		key:  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}
	id.parsed, err = tls.X509KeyPair([]byte(id.cert), []byte(id.key))
	bed.Must(t, err)
	return id
}

func (id identity) serverTLS() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{id.parsed}, MinVersion: tls.VersionTLS12}
}

// rotate replaces a file in one step, as Kubernetes does with a secret.
func rotate(t *testing.T, path, content string) {
	t.Helper()
	bed.Must(t, os.WriteFile(path+".new", []byte(content), 0o600))
	bed.Must(t, os.Rename(path+".new", path))
}
