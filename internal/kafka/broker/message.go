package broker

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Send is Call for a request of kmsg, which knows the versions that kafka-go lacks. The request's Version is the newest
// that the caller understands, and the response's is the one that was used.
func Send[Res kmsg.Response](ctx context.Context, c *Client, addr string, req kmsg.Request) (Res, error) {
	res, err := Call[kmsgResponse](ctx, c, addr, &kmsgRequest{body: req, newest: req.GetVersion()})
	typed, ok := res.Response.(Res)
	if err == nil && !ok {
		err = fmt.Errorf("%s was answered with %T, not %T", kmsg.NameForKey(req.Key()), res.Response, typed)
	}
	return typed, err
}

// kmsgRequest may be sent to several brokers at once, each in its own version.
type kmsgRequest struct {
	newest int16
	mu     sync.Mutex // guards the version of body
	body   kmsg.Request
}

type kmsgResponse struct{ kmsg.Response }

func (r *kmsgRequest) ApiKey() protocol.ApiKey { return protocol.ApiKey(r.body.Key()) } //nolint:revive // kafka-go names the method.
func (r kmsgResponse) ApiKey() protocol.ApiKey { return protocol.ApiKey(r.Key()) }      //nolint:revive // kafka-go names the method.

// versions is the range in which a broker speaks one request.
type versions struct{ oldest, newest int16 }

func (r *kmsgRequest) roundTrip(conn io.ReadWriter, offered versions, clientID string, correlationID int32) (protocol.Message, error) {
	version := min(r.newest, offered.newest)
	if version < offered.oldest {
		return nil, kafka.UnsupportedVersion
	}
	r.mu.Lock()
	r.body.SetVersion(version)
	frame := kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, r.body, correlationID)
	res := r.body.ResponseKind()
	r.mu.Unlock()
	if _, err := conn.Write(frame); err != nil {
		return nil, err
	}
	return kmsgResponse{res}, readResponse(conn, res, correlationID)
}

func readResponse(conn io.Reader, res kmsg.Response, correlationID int32) error {
	var header struct{ Length, CorrelationID int32 }
	if err := binary.Read(conn, binary.BigEndian, &header); err != nil {
		return err
	}
	switch {
	case header.CorrelationID != correlationID:
		return fmt.Errorf("request %d got the answer to %d", correlationID, header.CorrelationID)
	case header.Length < 4:
		return errors.New("the answer is shorter than its header")
	}
	body := make([]byte, header.Length-4)
	if _, err := io.ReadFull(conn, body); err != nil {
		return err
	}
	if res.IsFlexible() {
		// Kafka defines no tagged field for a response's header.
		var untagged bool
		if body, untagged = bytes.CutPrefix(body, []byte{0}); !untagged {
			return errors.New("the answer's header has unknown fields")
		}
	}
	return res.ReadFrom(body)
}
