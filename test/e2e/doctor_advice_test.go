package e2e

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// follow does what the first command of each fix would do. Kafka's own tools would each take seconds to start.
func (f *fixture) follow(fixes ...string) {
	f.t.Helper()
	for _, fix := range fixes {
		command, _, _ := strings.Cut(fix, ";")
		words := strings.Fields(command)
		flag := func(name string) string {
			if i := slices.Index(words, name); i >= 0 {
				return words[i+1]
			}
			return ""
		}
		switch {
		case fix == "":
		case strings.HasPrefix(fix, "kafka-acls.sh --add --allow-principal User:NAME "):
			f.allow(flag("--operation"), flag("--topic"), flag("--transactional-id"))
		case strings.HasPrefix(fix, "kafka-configs.sh --alter "):
			name, value, _ := strings.Cut(flag("--add-config"), "=")
			f.kafka.SetTopic(flag("--topic"), name, value)
		case strings.HasPrefix(fix, "kafka-topics.sh --create "):
			partitions, _ := strconv.Atoi(flag("--partitions"))
			settings := bed.Settings{}
			if name, value, set := strings.Cut(flag("--config"), "="); set {
				settings[name] = value
			}
			f.kafka.CreateTopic(flag("--topic"), max(partitions, 1), settings)
		default:
			f.t.Fatalf("cannot follow %q", fix)
		}
	}
}

// allow grants the user "relay" an operation on a topic, on a transactional id, or else on the cluster.
func (f *fixture) allow(operation, topic, transactionalID string) {
	f.t.Helper()
	parsed, err := kmsg.ParseACLOperation(operation)
	bed.Must(f.t, err)
	acls := kadm.NewACLs().Allow("User:relay").AllowHosts("*").ResourcePatternType(kadm.ACLPatternLiteral).Operations(parsed)
	switch {
	case topic != "":
		acls.Topics(topic)
	case transactionalID != "":
		acls.TransactionalIDs(transactionalID)
	default:
		acls.Clusters()
	}
	created, err := f.kafka.Admin.CreateACLs(context.Background(), acls)
	bed.Must(f.t, err)
	bed.Must(f.t, created[0].Err)
}

// followUntilWell follows doctor's advice on the named checks until it has none.
func (f *fixture) followUntilWell(checks ...string) (said string) {
	f.t.Helper()
	followed := map[string]bool{"": true}
	bed.Eventually(f.t, "doctor's advice to cure all", func() bool {
		report, _ := reportOf[struct{ Findings []doctorFinding }](f, "doctor")
		findings := slices.DeleteFunc(report.Findings, func(got doctorFinding) bool {
			return !slices.Contains(checks, got.Check) || got.Level == "ok" || got.Level == "skip"
		})
		for _, finding := range findings {
			if said += finding.Message + "\n"; !followed[finding.Fix] {
				followed[finding.Fix] = true
				f.follow(finding.Fix)
			}
		}
		return len(findings) == 0
	})
	return said
}

// testRightsByAdvice starts from a principal that can only see the position topic and its id, and gives it what doctor asks for and no more.
func testRightsByAdvice(t *testing.T, cluster *bed.Kafka, metadataVersion int16) {
	f := setupOn(t, sharedPostgres(), cluster)
	position := f.topic + ".position"
	f.config = f.config.With(bed.Config{
		"outbox.topic": f.topic, "kafka.delivery": "exactly-once", "kafka.position_topic": position, "kafka.brokers": cluster.ListenerAddrs("LOGIN"),
		"kafka.sasl.mechanism": "plain", "kafka.sasl.username": "relay", "kafka.sasl.password": "right",
	})
	f.useGateway(gateway{newest: map[kmsg.Key]int16{kmsg.Metadata: metadataVersion}})
	f.allow("Describe", position, "")
	f.allow("Describe", "", position)
	assertMentions(t, f.followUntilWell("topics", "producer", "exactly_once"), "may not see topic "+f.topic+"\n", "cannot create it",
		"may not write to topic "+position, "may not read its position", "may not use the transactional id", "settings of topic")
	f.assertDiagnosis(0)
	f.assertRelays()
}

func TestDoctorsAdviceOnTopicsDeliversParkedEvents(t *testing.T) {
	t.Parallel()
	f := setupParking(t)
	f.topic += ".absent"
	f.config["outbox.topic"], f.config["kafka.create_topics"] = f.topic, false
	f.start()
	f.insert(2, "order-1")
	f.awaitParked(2)
	assertMentions(t, f.followUntilWell("topics"), "the broker creates none")
	f.assertDeliveredOnce()

	f.kafka.SetTopic(f.topic, "max.message.bytes", "10000")
	bed.Eventually(t, "the limit to hold", func() bool {
		configs, err := f.kafka.Admin.DescribeTopicConfigs(context.Background(), f.topic)
		return err == nil && slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool { return c.Key == "max.message.bytes" && c.MaybeValue() == "10000" })
	})
	f.insertBulky("order-1")
	assertMentions(t, f.followUntilWell("sizes"), "exceeds the")
	f.assertDeliveredOnce()
}

func TestDoctorsAdviceOnWeakTopics(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.useTopicWith(bed.Settings{"unclean.leader.election.enable": "true"})
	f.config["kafka.delivery"], f.config["kafka.position_topic"] = "exactly-once", f.topic+".position"
	f.kafka.CreateTopic(f.topic+".position", 1, nil)
	fixes := f.assertDiagnosis(0, "warn replication: unclean election", "warn topics: can expire")
	// One broker cannot follow the advice to have three replicas.
	f.follow(slices.DeleteFunc(fixes["replication"], func(fix string) bool { return strings.Contains(fix, "reassign") })...)
	f.followUntilWell("topics")
	bed.Eventually(t, "the election to be clean", func() bool { return !strings.Contains(f.run("doctor").Stdout, "unclean") })
	f.assertRelays()
}

func TestDoctorWarnsOfAMisspeltVariable(t *testing.T) {
	t.Parallel()
	f := setup(t)
	cmd := f.binary.Command("doctor", "--config", f.config.File(t))
	cmd.Env = append(cmd.Env, "OUTBOX_RELAY_OUTBOX_RETENSION=7d")
	result := bed.Start(t, "outbox-relay doctor", cmd).Result()
	result.AssertPrints(0, "OUTBOX_RELAY_OUTBOX_RETENSION sets nothing", "rename it to OUTBOX_RELAY_OUTBOX_RETENTION")
	// Every command that loads the config logs it too.
	assertMentions(t, result.Stderr, "level=WARN", "to=OUTBOX_RELAY_OUTBOX_RETENTION")
}
