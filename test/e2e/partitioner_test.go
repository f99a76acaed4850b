package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/IBM/sarama"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// TestPartitionersMatchOtherProducers has the relay and another client write the same keys to one topic.
func TestPartitionersMatchOtherProducers(t *testing.T) {
	t.Parallel()
	var keys []string
	for i := range 200 {
		keys = append(keys, strings.Repeat([]string{"a", "é", "✓"}[i%3], i%13)+fmt.Sprint(i))
	}
	fromLines := func(f *fixture, producer *exec.Cmd) {
		producer.Stdin = strings.NewReader(strings.Join(keys, "\tother\n") + "\tother\n")
		bed.Output(f.t, producer)
	}
	for partitioner, produce := range map[string]func(f *fixture, topic string){
		"murmur2": func(f *fixture, topic string) {
			fromLines(f, f.cluster.Tool("org.apache.kafka.tools.ConsoleProducer",
				"--bootstrap-server", f.cluster.Addrs()[0], "--topic", topic, "--property", "parse.key=true"))
		},
		"crc32": func(f *fixture, topic string) {
			fromLines(f, exec.Command(bed.Service(f.t, "kcat"), "-P", "-b", f.cluster.Addrs()[0], "-t", topic, "-K", "\t"))
		},
		"fnv1a": func(f *fixture, topic string) { produceWithSarama(f, topic, keys) },
	} {
		t.Run(partitioner, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			topic := f.topic + ".placed"
			f.kafka.CreateTopic(topic, 7, nil)
			f.config = f.config.With(bed.Config{"kafka.partitioner": partitioner, "outbox.topic": topic})
			f.start()
			f.insert(1, keys...)
			produce(f, topic)
			partitions := map[string][]int32{}
			for _, record := range f.kafka.Await(topic, 2*len(keys)) {
				partitions[string(record.Key)] = append(partitions[string(record.Key)], record.Partition)
			}
			for _, key := range keys {
				if found := partitions[key]; len(found) != 2 || found[0] != found[1] {
					t.Errorf("key %q is in partitions %v", key, found)
				}
			}
		})
	}
}

func produceWithSarama(f *fixture, topic string, keys []string) {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	producer, err := sarama.NewSyncProducer(f.cluster.Addrs(), config)
	bed.Must(f.t, err)
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for _, key := range keys {
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: sarama.StringEncoder(key), Value: sarama.StringEncoder("other")})
	}
	bed.Must(f.t, producer.SendMessages(messages))
}
