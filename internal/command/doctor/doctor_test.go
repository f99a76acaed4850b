package doctor

import (
	"strings"
	"testing"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/table"
)

// These tests cover what would take old releases or a wounded cluster to provoke. The end-to-end tests have the rest.

func assertFinding(t *testing.T, findings []Finding, level Level, part string) {
	t.Helper()
	if len(findings) != 1 || findings[0].Level != level || !strings.Contains(findings[0].Message+findings[0].Fix, part) {
		t.Errorf("got %+v, want one %s with %q", findings, level, part)
	}
}

func TestVersions(t *testing.T) {
	assertFinding(t, judgeVersion(postgres.Server{Version: 130022}), Failed, "Postgres 14 or later")
	assertFinding(t, judgeVersion(postgres.Server{Version: 180000}), Passed, "18.0")
	for version, name := range map[int]string{140019: "14.19", 150014: "15.14", 160010: "16.10", 170006: "17.6"} {
		assertFinding(t, judgeVersion(postgres.Server{Version: version}), Passed, name)
		assertFinding(t, judgeVersion(postgres.Server{Version: version - 1}), Warned, name+" or later")
	}
}

func TestFailoverWithoutSlotsToCarryOver(t *testing.T) {
	old, current := doctor{server: postgres.Server{Version: 160010}}, doctor{server: postgres.Server{Version: 170006}}
	assertFinding(t, old.judgeFailover(standbys{}), Passed, "no standby")
	assertFinding(t, old.judgeFailover(standbys{streaming: 1}), Warned, "pg_failover_slots")
	assertFinding(t, current.judgeFailover(standbys{streaming: 1}), Warned, "primary_slot_name")
	assertFinding(t, current.judgeFailover(standbys{slots: []string{"a", "b"}, active: []string{"b"}, awaited: "a, b"}), Failed, "= 'b';")
}

func TestOnlyAWholeTrackedTableFillsTheGapOfAFailover(t *testing.T) {
	for afterwards, outbox := range map[string]*table.Table{"fill the gap": {Tracked: true}, "stop at a gap": {Tracked: true, Partitioned: true}} {
		d := doctor{server: postgres.Server{Version: 160010}, table: outbox}
		assertFinding(t, d.judgeFailover(standbys{streaming: 1}), Warned, afterwards)
	}
}

func TestReplicationOfThreeCopies(t *testing.T) {
	judge := func(leader string, inSync int, minimum string) []Finding {
		d := doctor{topics: []topic{{
			"orders", broker.Topic{Leaders: []string{leader}, Replicas: []int{3}, InSync: []int{inSync}}, map[string]string{"min.insync.replicas": minimum},
		}}}
		findings, _ := d.checkReplication(t.Context())
		return findings
	}
	assertFinding(t, judge("kafka:9092", 2, "2"), Passed, "several replicas")
	assertFinding(t, judge("kafka:9092", 3, "1"), Warned, "--topic orders --add-config min.insync.replicas=2")
	assertFinding(t, judge("kafka:9092", 1, "2"), Failed, "too few replicas")
	assertFinding(t, judge("", 2, "2"), Failed, "no leader")
}
