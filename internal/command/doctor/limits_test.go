package doctor

import (
	"slices"
	"testing"
)

func TestImposedSettings(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*serverLimits)
		want   Level
	}{
		"nothing":                     {func(*serverLimits) {}, Passed},
		"few connections":             {func(s *serverLimits) { s.connections = 3 }, Warned},
		"no connection for the scan":  {func(s *serverLimits) { s.connections = 1 }, Failed},
		"room for the whole table":    {func(s *serverLimits) { s.tempFiles = 1 << 30 }, Passed},
		"a scan that stays in memory": {func(s *serverLimits) { s.tempFiles, s.toScan = 0, 1000 }, Warned},
		"a scan that cannot fit":      {func(s *serverLimits) { s.tempFiles, s.toScan = 1<<20, 2_000_000 }, Failed},
		"a standby by name":           {func(s *serverLimits) { s.synchronous = `gone, "East 1"` }, Passed},
		"any standby":                 {func(s *serverLimits) { s.synchronous = "FIRST 2 (*)" }, Passed},
		"an absent standby":           {func(s *serverLimits) { s.synchronous = "gone" }, Failed},
		"one short of a quorum":       {func(s *serverLimits) { s.synchronous = "ANY 2 (west, gone)" }, Failed},
	} {
		s := serverLimits{connections: -1, tempFiles: -1, tableBytes: 1 << 30, tracked: true, senders: []string{"east 1", "west"}}
		c.change(&s)
		got := orPassed(slices.Concat(s.judgeConnections(), s.judgeTempFiles(), s.judgeStandbys()), "fine")
		if len(got) != 1 || got[0].Level != c.want {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}
