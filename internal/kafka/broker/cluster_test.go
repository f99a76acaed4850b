package broker

import (
	"encoding/binary"
	"io"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// offerMetadata plays a broker that speaks Metadata up to a version, and has one topic.
func offerMetadata(conn net.Conn, newest int16) {
	for {
		var header struct {
			Length        int32
			Key, Version  int16
			CorrelationID uint32
		}
		if binary.Read(conn, binary.BigEndian, &header) != nil {
			return
		}
		_, _ = io.CopyN(io.Discard, conn, int64(header.Length-8))
		var res kmsg.Response = &kmsg.ApiVersionsResponse{ApiKeys: []kmsg.ApiVersionsResponseApiKey{{ApiKey: kmsg.Metadata.Int16(), MaxVersion: newest}}}
		if header.Key == kmsg.Metadata.Int16() {
			res = &kmsg.MetadataResponse{Version: header.Version, Topics: []kmsg.MetadataResponseTopic{{Topic: new("orders"), TopicID: [16]byte{15: 1}}}}
		}
		frame := binary.BigEndian.AppendUint32(make([]byte, 4), header.CorrelationID)
		if res.IsFlexible() {
			frame = append(frame, 0)
		}
		frame = res.AppendTo(frame)
		binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
		_, _ = conn.Write(frame)
	}
}

func TestATopicHasAnIDWhereTheBrokerGivesOne(t *testing.T) {
	for newest, want := range map[int16]string{5: "", 9: "", 10: "AAAAAAAAAAAAAAAAAAAAAQ", 99: "AAAAAAAAAAAAAAAAAAAAAQ"} {
		cluster, err := client(t, listen(t, func(conn net.Conn) { offerMetadata(conn, newest) })).Metadata(t.Context(), []string{"orders"}, false)
		if topic, found := cluster.Topics["orders"]; err != nil || !found || topic.ID != want {
			t.Errorf("up to version %d: got %+v, %v, want the id %q", newest, cluster, err, want)
		}
	}
}
