package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

type statusReport struct {
	State, Leader, Mode, Gap string
	Led                      bool
	Unsent                   *struct {
		Age   float64 `json:"age_seconds"`
		Exact bool
	} `json:"oldest_unsent"`
	Slot *struct {
		Active bool
		Budget int64 `json:"budget_bytes"`
	}
	Parked struct {
		ByReason map[string]int `json:"by_reason"`
	}
}

func (f *fixture) awaitState(state string) (report statusReport) {
	f.t.Helper()
	bed.Retry(f.t, func() error {
		if report, _ = reportOf[statusReport](f, "status"); report.State != state {
			return fmt.Errorf("the state is not %s: %+v", state, report)
		}
		return nil
	})
	return report
}

func TestStatusFollowsATrackedTable(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.track()
	f.awaitState("not_started")

	relay := f.start()
	f.awaitStoredMode("wal")
	if got := f.awaitState("ok"); !got.Led || got.Leader == "" || got.Mode != "wal" || !got.Slot.Active || got.Slot.Budget != 1<<30 {
		t.Errorf("while streaming: %+v", got)
	}

	f.insertOversized("patient-1")
	f.insert(2, "patient-1")
	f.awaitParked(3)
	if got := f.awaitState("parked").Parked.ByReason; got["too_large"] != 1 || got["behind_parked"] != 2 {
		t.Errorf("parked by reason: %v", got)
	}

	relay.Stop()
	f.db.Exec("INSERT INTO outbox (aggregatetype, aggregateid, created_at) VALUES ($1, 'patient-2', now() - interval '1 hour')", f.name)
	if got := f.awaitState("no_leader").Unsent; !got.Exact || got.Age < 3600 || got.Age > 3900 {
		t.Errorf("an event of an hour ago gives %+v", got)
	}
	f.run("status").AssertPrints(0, "No relay is running", "1h0m", "of 1.0 GiB", "1 too_large")
}

func TestStatusFollowsAPlainTable(t *testing.T) {
	t.Parallel()
	f := setup(t)
	link := f.kafkaLink()
	if got := f.awaitState("not_started"); got.Unsent != nil {
		t.Errorf("an age before the first start: %+v", got.Unsent)
	}
	relay := f.start()
	link.Cut()
	f.insert(1, "order-7")
	f.awaitState("behind")

	relay.Kill()
	if got := f.awaitState("no_leader").Unsent; got.Exact || got.Age < 5 {
		t.Errorf("the bound without a leader: %+v", got)
	}
	f.run("status").AssertPrints(0, "at most")

	f.awaitSlotFree()
	f.dropSlot()
	assertMentions(t, f.awaitState("stopped").Gap, "is gone", "recover --backfill")
}

func TestStatusPageIsDiscreetAndFrugal(t *testing.T) {
	t.Parallel()
	f := setup(t)
	link := f.postgresLink()
	f.config["postgres.url"] = f.db.URLVia(link.Addr) + "&password=confidential"
	relay := f.start()
	f.insertOversized("confidential-key")
	f.awaitParked(1)

	const sessions = "SELECT sessions FROM pg_stat_database WHERE datname = current_database()"
	before, started := bed.Value[int](f.db, sessions), time.Now()
	var visitors sync.WaitGroup
	for range 20 {
		visitors.Go(func() {
			for range 10 {
				code, body := relay.Get("/")
				if code != http.StatusOK || !strings.Contains(body, "too_large") || strings.Contains(body, "confidential") {
					t.Errorf("status %d:\n%s", code, body)
					return
				}
			}
		})
	}
	visitors.Wait()
	// The relay's and the test's own sessions may be counted late.
	allowed := 10 + int(time.Since(started).Seconds())
	if opened := bed.Value[int](f.db, sessions) - before; opened > allowed {
		t.Errorf("200 visits opened %d sessions", opened)
	}

	link.Cut()
	relay.Await("the page to admit the outage", func() bool {
		code, body := relay.Get("/")
		return code == http.StatusServiceUnavailable && strings.Contains(body, "cannot read the database")
	})
}

func TestStatusNeedsNoRightToReplicate(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.partition()
	f.startStreaming()
	f.insert(2, "order-1")
	f.awaitSnapshot()
	f.useGrantedRole()
	f.mustRun("status")
}
