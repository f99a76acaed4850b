package e2e

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// These tests put stand-ins for AWS in front of real servers. The keys are made up, and nothing leaves loopback.
const awsRegion = "eu-west-1"

func TestMSKLogin(t *testing.T) {
	t.Parallel()
	f := setup(t)
	addr := serveStandIn(t, f.cluster.Addrs()[0], playMSK)
	f.config = f.config.With(bed.Config{"kafka.brokers": []string{addr}, "kafka.sasl.mechanism": "aws-msk-iam", "kafka.sasl.aws_region": awsRegion})
	f.assertSignsIn(kafkaRefusal)
}

func TestRDSLogin(t *testing.T) {
	t.Parallel()
	f := setup(t)
	authority := newAuthority(t)
	settings := authority.issue(t, "rds").serverTLS()
	addr := serveStandIn(t, f.db.Server.Addr, func(client, server net.Conn) { playRDS(client, server, settings) })
	f.config = f.config.With(bed.Config{"postgres.auth": "aws-rds-iam", "postgres.aws_region": awsRegion, "postgres.url": f.db.URLVia(addr)})
	f.run("run").AssertFails(2, "needs TLS")
	f.config["postgres.url"] = fmt.Sprintf("postgres://postgres@%s/%s?sslmode=verify-full&sslrootcert=%s",
		addr, f.db.Name, bed.WriteFile(t, "ca.pem", authority.cert))
	f.assertSignsIn(postgresRefusal)
}

func TestRDSLoginOnTheStreamNamesTheParameter(t *testing.T) {
	t.Parallel()
	f := setup(t)
	authority := newAuthority(t)
	settings := authority.issue(t, "rds").serverTLS()
	addr := serveStandIn(t, f.db.Server.Addr, func(client, server net.Conn) { playRDS(client, server, settings) })
	start := func(parameter string) *bed.Relay {
		config := f.config.With(bed.Config{
			"postgres.auth": "aws-rds-iam", "postgres.aws_region": awsRegion, "source.backfill": "all",
			"postgres.url": fmt.Sprintf("postgres://postgres@%s/%s?sslmode=require&options=--rds.iam_auth_for_replication%%3D%s", addr, f.db.Name, parameter),
		})
		cmd := f.binary.Command("run", "--config", config.File(t))
		cmd.Env = append(cmd.Env, "AWS_ACCESS_KEY_ID=MADEUP", "AWS_SECRET_ACCESS_KEY="+rightSecret, "AWS_CONFIG_FILE="+bed.WriteFile(t, "config", ""))
		return bed.Serve(t, "outbox-relay run", cmd)
	}
	f.insert(5, "order-1")
	refused := start("0")
	refused.WaitLog("set rds.iam_auth_for_replication to 1")
	refused.Stop()
	start("1")
	f.assertDelivered()
}

// assertSignsIn starts a relay on a wrong AWS key, and then gives it the right one.
func (f *fixture) assertSignsIn(refusal string) {
	f.t.Helper()
	const profile = "[default]\naws_access_key_id = MADEUP\naws_secret_access_key = "
	file := bed.WriteFile(f.t, "credentials", profile+wrongSecret)
	f.insert(5, "order-1")
	cmd := f.binary.Command("run", "--config", f.config.With(bed.Config{"source.backfill": "all", "http.listen": bed.FreeAddr(f.t)}).File(f.t))
	cmd.Env = append(cmd.Env, "AWS_SHARED_CREDENTIALS_FILE="+file, "AWS_CONFIG_FILE="+bed.WriteFile(f.t, "config", ""), "AWS_EC2_METADATA_DISABLED=true")
	relay := bed.Start(f.t, "outbox-relay run", cmd)
	relay.WaitLog(refusal)
	rotate(f.t, file, profile+rightSecret)
	f.assertDelivered()
	f.insert(5, "order-1")
	f.assertDelivered()
	if strings.Contains(relay.Log(), "X-Amz") {
		f.t.Error("the log holds a token")
	}
}

func serveStandIn(t *testing.T, upstream string, play func(client, server net.Conn)) string {
	t.Helper()
	listener, err := net.Listen("tcp", bed.FreeAddr(t))
	bed.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				if server, err := net.Dial("tcp", upstream); err == nil {
					play(client, server)
					_ = server.Close()
				}
				_ = client.Close()
			}()
		}
	}()
	return listener.Addr().String()
}

// validlySigned checks a presigned URL by Signature Version 4, without AWS's library.
func validlySigned(address, host, service string, want url.Values) bool {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host != host {
		return false
	}
	query := parsed.Query()
	for name := range want {
		if query.Get(name) != want.Get(name) {
			return false
		}
	}
	signature, date := query.Get("X-Amz-Signature"), query.Get("X-Amz-Date")
	query.Del("X-Amz-Signature")
	query.Del("User-Agent")
	day, _, _ := strings.Cut(date, "T")
	scope := []string{day, awsRegion, service, "aws4_request"}
	request := fmt.Sprintf("GET\n/\n%s\nhost:%s\n\nhost\n%x", query.Encode(), host, sha256.Sum256(nil))
	key := []byte("AWS4" + rightSecret)
	for _, part := range append(scope, fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", date, strings.Join(scope, "/"), sha256.Sum256([]byte(request)))) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	return signature == fmt.Sprintf("%x", key)
}

var bearerToken = regexp.MustCompile("n,,\x01auth=Bearer ([\\w-]+)\x01\x01$")

// playMSK answers the login itself, and then passes requests on, with its own port in place of the broker's in responses.
func playMSK(client, broker net.Conn) {
	for loggedIn := false; ; {
		request, err := readKafkaFrame(client)
		if err != nil {
			return
		}
		correlationID := request[4:8]
		var response []byte
		switch key := kmsg.Key(binary.BigEndian.Uint16(request)); {
		case key == kmsg.SASLHandshake && bytes.HasSuffix(request, []byte("OAUTHBEARER")):
			response = (&kmsg.SASLHandshakeResponse{Version: 1}).AppendTo(slices.Clone(correlationID))
		case key == kmsg.SASLAuthenticate:
			answer := kmsg.SASLAuthenticateResponse{Version: 1}
			if loggedIn = validMSKLogin(request); !loggedIn {
				answer.ErrorCode, answer.ErrorMessage = kerr.SaslAuthenticationFailed.Code, kmsg.StringPtr("Access denied")
			}
			response = answer.AppendTo(slices.Clone(correlationID))
		case key == kmsg.ApiVersions || loggedIn:
			writeKafkaFrame(broker, request)
			if response, err = readKafkaFrame(broker); err != nil {
				return
			}
			response = bytes.ReplaceAll(response, kafkaEndpoint(broker.RemoteAddr()), kafkaEndpoint(client.LocalAddr()))
		default:
			return
		}
		writeKafkaFrame(client, response)
	}
}

func validMSKLogin(request []byte) bool {
	match := bearerToken.FindSubmatch(request)
	if match == nil {
		return false
	}
	address, err := base64.RawURLEncoding.DecodeString(string(match[1]))
	return err == nil && validlySigned(string(address), "kafka."+awsRegion+".amazonaws.com", "kafka-cluster", url.Values{"Action": {"kafka-cluster:Connect"}})
}

func kafkaEndpoint(addr net.Addr) []byte {
	endpoint := netip.MustParseAddrPort(addr.String())
	return binary.BigEndian.AppendUint32([]byte(endpoint.Addr().String()), uint32(endpoint.Port()))
}

func readKafkaFrame(conn net.Conn) ([]byte, error) {
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(conn, frame)
	return frame, err
}

// writeKafkaFrame leaves a failure for the next read to find.
func writeKafkaFrame(conn net.Conn, frame []byte) {
	_, _ = conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
}

// playRDS asks for the token over TLS, and then joins the client to a server that trusts everyone.
func playRDS(plain, server net.Conn, settings *tls.Config) {
	if request, _ := pgproto3.NewBackend(plain, plain).ReceiveStartupMessage(); request == nil {
		return
	}
	_, _ = plain.Write([]byte("S"))
	client := tls.Server(plain, settings)
	backend := pgproto3.NewBackend(client, client)
	message, _ := backend.ReceiveStartupMessage()
	startup, ok := message.(*pgproto3.StartupMessage)
	if !ok {
		return
	}
	backend.Send(&pgproto3.AuthenticationCleartextPassword{})
	_ = backend.Flush()
	message, _ = backend.Receive()
	password, ok := message.(*pgproto3.PasswordMessage)
	want := url.Values{"Action": {"connect"}, "DBUser": {startup.Parameters["user"]}}
	// The URL's options stand in for the parameter group.
	barred := startup.Parameters["replication"] != "" && strings.Contains(startup.Parameters["options"], "rds.iam_auth_for_replication=0")
	if !ok || barred || !validlySigned("https://"+password.Password, plain.LocalAddr().String(), "rds-db", want) {
		backend.Send(&pgproto3.ErrorResponse{Severity: "FATAL", Code: "28000", Message: "PAM authentication failed"})
		_ = backend.Flush()
		return
	}
	greeting, _ := startup.Encode(nil)
	_, _ = server.Write(greeting)
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}
