package decode

import (
	"encoding/binary"
	"time"
)

const (
	// epoch is 2000-01-01 in Unix seconds. The protocol counts microseconds from then.
	epoch           = 946_684_800
	microsPerSecond = 1_000_000
)

// Time reads a timestamptz in binary format. The infinities read as far-off times.
func Time(value []byte) time.Time { return fromMicros(int64(binary.BigEndian.Uint64(value))) }

// Micros gives a time as the protocol counts it.
func Micros(t time.Time) int64 { return t.UnixMicro() - epoch*microsPerSecond }

func fromMicros(micros int64) time.Time {
	return time.Unix(micros/microsPerSecond+epoch, micros%microsPerSecond*1000)
}
