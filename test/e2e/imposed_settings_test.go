package e2e

import (
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// imposeOnRelay gives the relay a role with the settings, so that the test's own connections are spared them.
func (f *fixture) imposeOnRelay(settings bed.Settings) {
	f.t.Helper()
	role := f.db.NewRole("SUPERUSER")
	for name, value := range settings {
		f.db.Exec("ALTER ROLE " + role + " SET " + name + " = " + value)
	}
	f.config["postgres.url"] = f.db.URLAs(role)
}

func TestATransactionTimeoutDoesNotEndTheStream(t *testing.T) {
	t.Parallel()
	f := setup(t)
	if !f.postgresIsAtLeast(17) {
		t.Skip("transaction_timeout came with Postgres 17")
	}
	f.imposeOnRelay(bed.Settings{"transaction_timeout": "'1s'"})
	f.config["kafka.buffer_size"] = "1MiB"
	f.db.Exec("ALTER TABLE outbox ADD padding text DEFAULT repeat('x', 1500)")
	f.config["outbox.headers"] = []map[string]string{{"name": "padding", "column": "padding"}}
	link := f.kafkaLink()
	link.Cut()
	relay := f.start()
	// The walsender stays in the transaction that it decodes, as the buffers on the way cannot hold it.
	f.insert(1000, orderKeys(12)...)
	relay.WaitMetric("oldest_unsent_age_seconds", bed.AtLeast(5))
	link.Heal()
	f.assertDeliveredOnce()
	assertUninterrupted(t, relay)
}

func TestAReadOnlyDatabaseIsDrained(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.start().Stop()
	f.insert(5, "order-1", "order-2")
	written := f.walPosition()
	f.db.Exec("ALTER DATABASE " + f.db.Name + " SET default_transaction_read_only = on")
	f.launch()
	f.assertDeliveredOnce()
	f.db.Await("SELECT confirmed_flush_lsn >= $2::pg_lsn FROM pg_replication_slots WHERE slot_name = $1", f.name, written)
}

func TestTheSettingsOfARoleChangeNothing(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"wal", "poll"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			f.db.Exec(`DROP TABLE outbox; CREATE SCHEMA shadow;
				CREATE FUNCTION shadow.pg_current_snapshot() RETURNS pg_snapshot LANGUAGE sql AS $$ SELECT '3:3:'::pg_snapshot $$`)
			f.imposeOnRelay(bed.Settings{
				"search_path": "shadow, pg_catalog", "quote_all_identifiers": "on", "array_nulls": "off", "transform_null_equals": "on",
				"default_transaction_isolation": "serializable", "default_transaction_read_only": "on", "default_transaction_deferrable": "on",
				"session_replication_role": "replica", "synchronous_commit": "remote_apply", "wal_sender_timeout": "'10ms'",
				"exit_on_error": "on", "xmlbinary": "hex", "xmloption": "document", "standard_conforming_strings": "off", "backslash_quote": "off",
				"client_min_messages": "debug1", "enable_indexscan": "off", "work_mem": "'64kB'", "cursor_tuple_fraction": "0",
				"plan_cache_mode": "force_generic_plan", "idle_in_transaction_session_timeout": "'1s'", "check_function_bodies": "off",
			})
			f.config["source.mode"], f.config["outbox.retention"] = mode, "1s"
			f.mustRun("init")
			f.insert(3, "order-1", "order-2")
			relay := f.start()
			relay.WaitMode(mode)
			f.insert(3, "order-1", "order-2")
			f.assertDeliveredOnce()
			f.awaitRowsLeft(0)
			f.mustRun("doctor")
			f.mustRun("status")
			assertUninterrupted(t, relay)
		})
	}
}

func TestDoctorNamesTheSettingsThatTheRelayCannotOverride(t *testing.T) {
	t.Parallel()
	f := setupWithLocalCommits(t)
	f.track()
	f.config["source.mode"] = "poll"
	role := f.useGrantedRole()
	f.relayAllAndStop()
	f.insert(3, "order-1")
	f.assertDiagnosis(0, "ok settings: ")

	f.db.Exec("ALTER ROLE " + role + " CONNECTION LIMIT 1; ALTER ROLE " + role + " SET temp_file_limit = 0")
	f.requireAbsentStandby()
	f.db.Await("SELECT current_setting('synchronous_standby_names') <> ''")
	f.assertDiagnosis(1, "fail settings: CONNECTION LIMIT", "warn settings: SET temp_file_limit = -1", "fail settings: has 0 of the 1 standbys")

	f.db.Exec("ALTER ROLE " + role + " CONNECTION LIMIT 5; ALTER ROLE " + role + " SET temp_file_limit = -1")
	f.db.Server.StartStandby("absent", nil)
	f.db.Await("SELECT sync_state = 'sync' FROM pg_stat_replication")
	f.assertDiagnosis(0, "ok settings: ")
	f.start()
	f.assertDeliveredOnce()
}
