// Package doctor checks a config against the live Postgres and Kafka, and changes nothing in either.
package doctor

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/mapping"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/postgres/store"
	"github.com/outbox-relay/outbox-relay/internal/replication"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

const checkLimit = 30 * time.Second

// exam holds what earlier checks have learned for later ones. A nil field was not learned.
type exam struct {
	cfg *config.Config

	conn   *pgx.Conn
	server postgres.Server
	slot   replication.Slot
	table  *table.Table
	router *mapping.Router
	// migration is set if the schema is of an earlier release.
	migration *store.Migration
	// sampled counts the rows of the sample, and largest has the size of its largest record in each topic.
	sampled int
	largest map[string]config.Size

	kafka   *broker.Client
	cluster *broker.Cluster
	topics  []topic
}

// check gives one finding or several. An error counts as a failed one.
type check struct {
	name string
	// needs gives the reason to skip it, if there is one.
	needs func() string
	run   func(context.Context) ([]Finding, error)
}

// Run makes every check whose ground it can reach.
func Run(ctx context.Context, cfg *config.Config) (*Report, error) {
	e := &exam{cfg: cfg, kafka: broker.NewClient(cfg.Kafka)}
	defer e.close()
	report := &Report{}
	for _, c := range e.checks() {
		findings := c.make(ctx)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		report.add(c.name, findings)
	}
	return report, nil
}

func (e *exam) checks() []check {
	return []check{
		{"environment", nothing, checkEnvironment},
		{"postgres", nothing, e.connect},
		{"version", e.needsPostgres, e.checkVersion},
		{"schema", e.needsPostgres, e.checkSchema},
		{"table", e.needsPostgres, e.checkTable},
		{"privileges", e.needsPostgres, e.checkPrivileges},
		{"settings", e.needsPostgres, e.checkSettings},
		{"rows", e.needsRouter, e.checkRows},
		{"streaming", e.needsStream, e.checkStreaming},
		{"senders", e.needsStream, e.checkSenders},
		{"publication", e.needsStream, e.checkPublication},
		{"slot", e.needsPostgres, e.checkSlot},
		{"wal_cap", e.needsStream, e.checkWALCap},
		{"spill", e.needsStream, e.checkSpill},
		{"failover", e.needsStream, e.checkFailover},
		{"transactions", e.needsStream, e.checkTransactions},
		{"relay", e.readingState(e.needsTable), e.checkRelay},
		{"parked", e.needsRouter, e.checkParked},
		{"other_relays", e.readingState(e.needsTable), e.checkOtherRelays},
		{"kafka", nothing, e.connectKafka},
		{"brokers", e.needsKafka, e.checkBrokers},
		{"topics", e.needsKafka, e.checkTopics},
		{"producer", e.needsKafka, e.checkProducer},
		{"exactly_once", e.needsTransactions, e.checkExactlyOnce},
		{"replication", e.needsTopics, e.checkReplication},
		{"sizes", e.needsTopics, e.checkSizes},
		{"position", e.readingState(e.needsPosition), e.checkPosition},
	}
}

func (c check) make(ctx context.Context) []Finding {
	if reason := c.needs(); reason != "" {
		return found(Skipped, "%s", reason)
	}
	ctx, cancel := context.WithTimeout(ctx, checkLimit)
	defer cancel()
	findings, err := c.run(ctx)
	if err != nil {
		findings = append(findings, fromError(Failed, err))
	}
	return findings
}

func (e *exam) close() {
	e.kafka.Close()
	if e.conn != nil {
		postgres.Close(e.conn)
	}
}

func nothing() string { return "" }

func unless(met bool, reason string) string {
	if met {
		return ""
	}
	return reason
}

func (e *exam) needsPostgres() string {
	return unless(e.conn != nil && !e.conn.IsClosed(), "needs a connection to Postgres")
}

func (e *exam) needsStream() string {
	return cmp.Or(unless(e.cfg.Source.Mode != config.ModePoll, "source.mode is poll"), e.needsPostgres())
}

func (e *exam) needsTable() string {
	return cmp.Or(e.needsPostgres(), unless(e.table != nil, "needs the table"))
}

func (e *exam) needsRouter() string {
	return cmp.Or(e.needsTable(), unless(e.router != nil, "needs a mapping that fits the table"))
}

func (e *exam) needsKafka() string { return unless(e.cluster != nil, "needs a connection to Kafka") }

func (e *exam) needsTopics() string {
	return cmp.Or(e.needsKafka(), unless(len(e.topics) > 0, "needs a topic that exists"))
}

func checkEnvironment(context.Context) (problems []Finding, _ error) {
	for _, typo := range config.Typos(os.Environ()) {
		problems = append(problems, problem(Warned, "rename it to "+typo.Meant, "the variable %s sets nothing", typo.Name)...)
	}
	return orPassed(problems, "no OUTBOX_RELAY_ variable looks misspelt"), nil
}

func (e *exam) connect(ctx context.Context) ([]Finding, error) {
	conn, err := postgres.Observe(ctx, e.cfg.Postgres)
	if err != nil && !event.IsMistake(err) {
		return problem(Failed, "correct postgres.url, which must lead to the primary, or the server's pg_hba.conf", "%v", err), nil
	}
	if err != nil {
		return nil, err
	}
	if e.server, err = postgres.DescribeServer(ctx, conn); err == nil {
		e.slot, err = replication.ReadSlot(ctx, conn, e.cfg.Postgres.Slot)
	}
	if err != nil {
		postgres.Close(conn)
		return nil, err
	}
	e.conn = conn
	return found(Passed, "connected to the primary as %s, with no transaction pooler in between", e.server.Role), nil
}
