package e2e

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// topicPolicy refuses to create a topic with a setting that is not allowed.
func topicPolicy(code *kerr.Error, allowed func(name, value string) bool) gateway {
	return gateway{refuse: func(request kmsg.Request) kmsg.Response {
		creation, ok := request.(*kmsg.CreateTopicsRequest)
		if !ok || !slices.ContainsFunc(creation.Topics[0].Configs, func(c kmsg.CreateTopicsRequestTopicConfig) bool { return !allowed(c.Name, *c.Value) }) {
			return nil
		}
		return &kmsg.CreateTopicsResponse{Topics: []kmsg.CreateTopicsResponseTopic{
			{Topic: creation.Topics[0].Topic, ErrorCode: code.Code, ErrorMessage: kmsg.StringPtr("a setting is not allowed")},
		}}
	}}
}

func setupExactlyOnceBehind(t *testing.T, g gateway) (f *fixture, positionTopic string) {
	t.Helper()
	f = setup(t)
	positionTopic = f.topic + ".position"
	f.config = f.config.With(bed.Config{"outbox.topic": f.topic, "kafka.delivery": "exactly-once", "kafka.position_topic": positionTopic})
	f.useGateway(g)
	return f, positionTopic
}

// assertRelays starts a relay, and has it deliver some events.
func (f *fixture) assertRelays() *bed.Relay {
	f.t.Helper()
	relay := f.start()
	f.insert(3, "order-1", "order-2")
	f.assertDeliveredOnce()
	return relay
}

// hasWarned overlooks the refusal with which a new broker answers the first request for a producer id.
func hasWarned(relay *bed.Relay) bool {
	return slices.ContainsFunc(strings.Split(relay.Log(), "\n"), func(line string) bool {
		return strings.Contains(line, "level=WARN") && !strings.Contains(line, "Load In Progress")
	})
}

func TestPositionTopicUnderAPolicy(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]gateway{
		"large segments": topicPolicy(kerr.PolicyViolation, func(name, value string) bool {
			size, _ := strconv.Atoi(value)
			return name != "segment.bytes" || size >= 50<<20
		}),
		"fixed segments": topicPolicy(kerr.InvalidConfig, func(name, _ string) bool { return name != "segment.bytes" }),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, position := setupExactlyOnceBehind(t, policy)
			f.assertDiagnosis(0, "ok topics: position does not exist yet; the relay will create it")
			f.assertRelays()
			// This would be a warning if the topic were not compacted.
			f.assertDiagnosis(0, "ok topics: may write to "+f.topic+", "+position)
		})
	}
}

func TestDoctorWhenAPolicyForbidsThePositionTopic(t *testing.T) {
	t.Parallel()
	f, position := setupExactlyOnceBehind(t, topicPolicy(kerr.PolicyViolation, func(string, string) bool { return false }))
	f.follow(f.assertDiagnosis(1, "fail topics: a setting is not allowed")["topics"]...)
	f.assertDiagnosis(0, "ok topics: may write to "+f.topic+", "+position)
	f.assertRelays()
}

func TestDoctorOnABrokerThatListsNoRights(t *testing.T) {
	t.Parallel()
	f, position := setupExactlyOnceBehind(t, gateway{newest: map[kmsg.Key]int16{kmsg.Metadata: 5}})
	relay := f.assertRelays()
	written := f.kafka.Count(f.topic)
	f.assertDiagnosis(0, "ok topics: may write to "+f.topic+", "+position, "ok exactly_once: ")

	f.insert(3, "order-1")
	f.assertDeliveredOnce()
	// The last transaction's marker follows its three events.
	if added := f.kafka.Count(f.topic) - written; added != 4 || hasWarned(relay) {
		t.Errorf("doctor wrote to the topic or disturbed the relay: %d new offsets", added)
	}
}

func TestDoctorOnAClusterWithoutATransactionLog(t *testing.T) {
	t.Parallel()
	f, _ := setupExactlyOnceBehind(t, gateway{refuse: func(request kmsg.Request) kmsg.Response {
		if request.Key() != kmsg.FindCoordinator.Int16() {
			return nil
		}
		return &kmsg.FindCoordinatorResponse{ErrorCode: kerr.CoordinatorNotAvailable.Code}
	}})
	f.assertDiagnosis(1, "fail exactly_once: transaction.state.log.replication.factor")
	f.config["kafka.delivery"] = "at-least-once"
	f.assertDiagnosis(0, "skip exactly_once: ")
	f.assertRelays()
}

func TestDoctorOnMSKWithoutIdempotentWrites(t *testing.T) {
	t.Parallel()
	f := setup(t)
	var allowed atomic.Bool
	f.useGateway(gateway{refuse: func(request kmsg.Request) kmsg.Response {
		if request.Key() != kmsg.InitProducerID.Int16() || allowed.Load() {
			return nil
		}
		return &kmsg.InitProducerIDResponse{ErrorCode: kerr.ClusterAuthorizationFailed.Code}
	}})
	addr := serveStandIn(t, f.config["kafka.brokers"].([]string)[0], playMSK)
	file := f.config.With(bed.Config{"kafka.brokers": []string{addr}, "kafka.sasl.mechanism": "aws-msk-iam", "kafka.sasl.aws_region": awsRegion}).File(t)
	doctor := func() bed.Result {
		cmd := f.binary.Command("doctor", "--config", file)
		cmd.Env = append(cmd.Env, "AWS_ACCESS_KEY_ID=MADEUP", "AWS_SECRET_ACCESS_KEY="+rightSecret, "AWS_CONFIG_FILE="+bed.WriteFile(t, "config", ""))
		return bed.Start(t, "outbox-relay doctor", cmd).Result()
	}
	doctor().AssertPrints(1, "may not write idempotently", "kafka-cluster:WriteDataIdempotently")
	allowed.Store(true)
	doctor().AssertPrints(0, "may write idempotently")
}

func TestQuotaIsObeyed(t *testing.T) {
	t.Parallel()
	for _, delivery := range []string{"at-least-once", "exactly-once"} {
		t.Run(delivery, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			f.config = f.config.With(bed.Config{
				"kafka.client_id": f.name, "kafka.delivery": delivery, "outbox.headers": []map[string]string{{"name": "type", "column": "type"}},
			})
			f.db.Exec("ALTER TABLE outbox ALTER type TYPE text")
			altered, err := f.kafka.Admin.AlterClientQuotas(context.Background(), []kadm.AlterClientQuotaEntry{{
				Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &f.name}},
				Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 10_000}},
			}})
			bed.Must(t, err)
			bed.Must(t, altered[0].Err)
			relay := f.start()

			// The broker averages over ten seconds, so it mutes the connection for 20, which is longer than a call may take.
			tx := f.db.Begin()
			f.insertOfType(tx, strings.Repeat("x", 300_000), 1, "order-1")
			bed.Must(t, tx.Commit(context.Background()))
			// Each look at the status leaves an event, so that one is sure to be waiting.
			bed.Eventually(t, "status to name the quota", func() bool {
				f.insert(1, "order-1", "order-2")
				return strings.Contains(f.run("status").Stdout, "throttled")
			})
			f.assertDeliveredOnce()
			if hasWarned(relay) {
				t.Error("the relay took throttling for an outage")
			}
		})
	}
}
