package broker

import (
	"bytes"
	"testing"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/rawproduce"
)

func TestAProduceRequestHasTheBytesThatKafkaGoWouldSend(t *testing.T) {
	for version := int16(3); version <= newestProduce; version++ {
		for _, transactionalID := range []string{"", "orders"} {
			ours := ProduceRequest{TransactionalID: transactionalID}
			theirs := rawproduce.Request{TransactionalID: transactionalID, Acks: -1, Timeout: int32(replicationTimeout.Milliseconds())}
			// Enough partitions that the fields outgrow their first buffer.
			for name, partitions := range map[string]int32{"a": 1, "outbox.event.order": 100} {
				topic, raw := ProduceTopic{Name: name}, rawproduce.RequestTopic{Topic: name}
				for index := range partitions {
					set := []byte{0, 0, 0, 1, byte(index)}
					topic.Partitions = append(topic.Partitions, ProducePartition{index, set})
					raw.Partitions = append(raw.Partitions, rawproduce.RequestPartition{Partition: index, RecordSet: protocol.RawRecordSet{Reader: bytes.NewReader(set)}})
				}
				ours.Topics, theirs.Topics = append(ours.Topics, topic), append(theirs.Topics, raw)
			}
			var want bytes.Buffer
			if err := protocol.WriteRequest(&want, version, 7, "billing", &theirs); err != nil {
				t.Fatal(err)
			}
			if got := bytes.Join(ours.pieces("billing", version, 7), nil); !bytes.Equal(got, want.Bytes()) {
				t.Errorf("version %d:\n got %x\nwant %x", version, got, want.Bytes())
			}
		}
	}
}
