package mapping

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

const (
	epochText   = "1970-01-01 00:00:00"
	secondsADay = 24 * 60 * 60
	// The precision up to which Debezium counts in milliseconds.
	millisecondDigits = 3
)

var errNotTime = errors.New("is not a time in the years 1 to 9999")

// parseTime reads a date, a timestamp in UTC, or a time of day, which it puts on the day of the epoch.
func parseTime(text []byte) (time.Time, error) {
	if string(text) == "24:00:00" {
		return time.Unix(secondsADay, 0).UTC(), nil
	}
	text = bytes.TrimSuffix(text, []byte("+00"))
	layout, years := time.DateTime, 0
	if bytes.IndexByte(text, ':') < 0 {
		layout = time.DateOnly
	} else if bytes.IndexByte(text, '-') < 0 {
		layout, years = time.TimeOnly, 1970
	}
	parsed, err := time.Parse(layout, string(text))
	if err != nil {
		return time.Time{}, errNotTime
	}
	if years != 0 {
		parsed = parsed.AddDate(years, 0, 0)
	}
	return parsed, nil
}

func formatted(layout string) encoder {
	return func(out, text []byte) ([]byte, error) {
		parsed, err := parseTime(text)
		return parsed.AppendFormat(out, layout), err
	}
}

func counted(count func(time.Time) int64) encoder {
	return func(out, text []byte) ([]byte, error) {
		parsed, err := parseTime(text)
		return strconv.AppendInt(out, count(parsed), 10), err
	}
}

// withInfinity gives Postgres's two infinite times the given texts.
func withInfinity(finite encoder, future, past string) encoder {
	return func(out, text []byte) ([]byte, error) {
		switch string(text) {
		case "infinity":
			return append(out, future...), nil
		case "-infinity":
			return append(out, past...), nil
		}
		return finite(out, text)
	}
}

func timeForm(column event.Column, mode string) form {
	if column.Type == oidTimestampTZ {
		return zonedForm(column.Modifier).withPlaceholder(epochText)
	}
	inMilliseconds := mode == "connect" || column.Modifier >= 0 && column.Modifier <= millisecondDigits
	milliseconds, microseconds := counted(time.Time.UnixMilli), counted(time.Time.UnixMicro)
	var f form
	switch {
	case column.Type == oidDate:
		days := counted(func(t time.Time) int64 { return t.Unix() / secondsADay })
		f = numberForm("int32", "Date", days)
	case column.Type == oidTime && inMilliseconds && mode != "adaptive_time_microseconds":
		f = numberForm("int32", "Time", milliseconds)
	case column.Type == oidTime:
		f = numberForm("int64", "MicroTime", microseconds)
	case inMilliseconds:
		f = numberForm("int64", "Timestamp", withInfinity(milliseconds, "9223372036825200000", "-9223372036832400000"))
	default:
		f = numberForm("int64", "MicroTimestamp", withInfinity(microseconds, "9223372036854775807", "-9223372036854775808"))
	}
	if mode == "connect" {
		f.schema.name, f.raw = "org.apache.kafka.connect.data."+f.schema.name, appendConnectTime
	} else {
		f.schema.name = "io.debezium.time." + f.schema.name
	}
	return f.withPlaceholder(epochText)
}

// appendConnectTime follows Connect, which picks the layout by the value and not by its type.
// Connect also takes every time before 1970 for a time of day, and so loses its date; that is kept here.
func appendConnectTime(out, text []byte) ([]byte, error) {
	parsed, err := parseTime(text)
	layout := "2006-01-02T15:04:05.000Z"
	if seconds := parsed.Unix(); seconds >= 0 && seconds < secondsADay {
		layout = "15:04:05.000Z"
	} else if parsed.UnixMilli()%(secondsADay*1000) == 0 {
		layout = time.DateOnly
	}
	return parsed.AppendFormat(out, layout), err
}

// zonedForm pads the fraction of a second to the column's precision.
func zonedForm(precision int32) form {
	if precision < 0 {
		precision = 6
	}
	layout := strings.TrimSuffix("2006-01-02T15:04:05."+strings.Repeat("0", int(precision)), ".") + "Z"
	return textForm("io.debezium.time.ZonedTimestamp", withInfinity(formatted(layout), "infinity", "-infinity"))
}

// timestamp reads the record's timestamp, which is zero to leave it to the time of publishing.
func (b *binder) timestamp() func(event.Row) (time.Time, error) {
	name := b.options.Columns.Timestamp
	if name == "" {
		return func(event.Row) (time.Time, error) { return time.Time{}, nil }
	}
	b.require(name, "outbox.columns.timestamp", "a timestamp, or a bigint of milliseconds", oidTimestamp, oidTimestampTZ, oidInt8)
	index, parse := b.index(name), parseTime
	if b.column(name).Type == oidInt8 {
		parse = parseMilliseconds
	}
	return func(row event.Row) (time.Time, error) {
		if row[index] == nil {
			return time.Time{}, nil
		}
		parsed, err := parse(row[index])
		if err != nil || parsed.Year() < 1970 || parsed.Year() > 9999 {
			return time.Time{}, fmt.Errorf("column %q is not a time in the years 1970 to 9999, so it cannot be the record's timestamp", name)
		}
		return parsed, nil
	}
}

func parseMilliseconds(text []byte) (time.Time, error) {
	milliseconds, err := strconv.ParseInt(string(text), 10, 64)
	return time.UnixMilli(milliseconds).UTC(), err
}
