package format

import (
	"bytes"
	"errors"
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

// ParseTime reads a date, a timestamp in UTC, or a time of day, which it puts on the day of the epoch.
func ParseTime(text []byte) (time.Time, error) {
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

func TimeLayout(layout string) Encoder {
	return func(out, text []byte) ([]byte, error) {
		parsed, err := ParseTime(text)
		return parsed.AppendFormat(out, layout), err
	}
}

func counted(count func(time.Time) int64) Encoder {
	return func(out, text []byte) ([]byte, error) {
		parsed, err := ParseTime(text)
		return strconv.AppendInt(out, count(parsed), 10), err
	}
}

// withInfinity gives Postgres's two infinite times the given texts.
func withInfinity(finite Encoder, future, past string) Encoder {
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

func timeForm(column event.Column, mode string) Form {
	if column.Type == OIDTimestampTZ {
		return zonedForm(column.Modifier).withPlaceholder(epochText)
	}
	inMilliseconds := mode == "connect" || column.Modifier >= 0 && column.Modifier <= millisecondDigits
	milliseconds, microseconds := counted(time.Time.UnixMilli), counted(time.Time.UnixMicro)
	var f Form
	switch {
	case column.Type == OIDDate:
		days := counted(func(t time.Time) int64 { return t.Unix() / secondsADay })
		f = numberForm("int32", "Date", days)
	case column.Type == OIDTime && inMilliseconds && mode != "adaptive_time_microseconds":
		f = numberForm("int32", "Time", milliseconds)
	case column.Type == OIDTime:
		f = numberForm("int64", "MicroTime", microseconds)
	case inMilliseconds:
		f = numberForm("int64", "Timestamp", withInfinity(milliseconds, "9223372036825200000", "-9223372036832400000"))
	default:
		f = numberForm("int64", "MicroTimestamp", withInfinity(microseconds, "9223372036854775807", "-9223372036854775808"))
	}
	if mode == "connect" {
		f.Schema.name, f.Raw = "org.apache.kafka.connect.data."+f.Schema.name, appendConnectTime
	} else {
		f.Schema.name = "io.debezium.time." + f.Schema.name
	}
	return f.withPlaceholder(epochText)
}

// appendConnectTime follows Connect, which picks the layout by the value and not by its type.
// Connect also takes every time before 1970 for a time of day, and so loses its date; that is kept here.
func appendConnectTime(out, text []byte) ([]byte, error) {
	parsed, err := ParseTime(text)
	layout := "2006-01-02T15:04:05.000Z"
	if seconds := parsed.Unix(); seconds >= 0 && seconds < secondsADay {
		layout = "15:04:05.000Z"
	} else if parsed.UnixMilli()%(secondsADay*1000) == 0 {
		layout = time.DateOnly
	}
	return parsed.AppendFormat(out, layout), err
}

// zonedForm pads the fraction of a second to the column's precision.
func zonedForm(precision int32) Form {
	if precision < 0 {
		precision = 6
	}
	layout := strings.TrimSuffix("2006-01-02T15:04:05."+strings.Repeat("0", int(precision)), ".") + "Z"
	return textForm("io.debezium.time.ZonedTimestamp", withInfinity(TimeLayout(layout), "infinity", "-infinity"))
}
