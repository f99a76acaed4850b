package format

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
)

var errNotNumber = errors.New("is not a finite number")

func floatForm(kind string, bits int) Form {
	text := func(out, value []byte) ([]byte, error) { return appendFloat(out, value, bits) }
	inQuotes := quoted(text)
	f := numberForm(kind, "", text)
	f.JSON = func(out, value []byte) ([]byte, error) {
		if isFinite(value) {
			return text(out, value)
		}
		return inQuotes(out, value)
	}
	return f
}

// isFinite is false for NaN and the infinities, which Postgres and Java spell alike.
func isFinite(number []byte) bool { return !bytes.ContainsAny(number, "NI") }

// appendFloat writes a number as Java does: always with a fraction, and with an exponent outside 0.001 to 10 million.
func appendFloat(out, text []byte, bits int) ([]byte, error) {
	if !isFinite(text) {
		return append(out, text...), nil
	}
	number, err := strconv.ParseFloat(string(text), bits)
	if err != nil {
		return nil, errNotNumber
	}
	format := byte('E')
	if size := math.Abs(number); size == 0 || size >= 1e-3 && size < 1e7 {
		format = 'f'
	}
	var buffer [32]byte
	digits, exponent, scientific := bytes.Cut(strconv.AppendFloat(buffer[:0], number, format, -1, bits), []byte("E"))
	if out = append(out, digits...); bytes.IndexByte(digits, '.') < 0 {
		out = append(out, ".0"...)
	}
	if scientific {
		power, _ := strconv.Atoi(string(exponent))
		out = strconv.AppendInt(append(out, 'E'), int64(power), 10)
	}
	return out, nil
}

func decimalForm(modifier int32, mode string) Form {
	switch {
	case mode == "double":
		return floatForm("double", 64)
	case mode == "string":
		return textForm("", appendDecimalString).withPlaceholder("0")
	case modifier < 0:
		return Form{Header: appendScaledDecimal, JSON: appendScaledDecimal, placeholder: "0", Schema: Schema{
			Kind: "struct", name: "io.debezium.data.VariableScaleDecimal",
			fields:  `,"fields":[{"type":"int32","optional":false,"field":"scale"},{"type":"bytes","optional":false,"field":"value"}]`,
			details: `,"doc":"Variable scaled decimal"`,
		}}
	}
	// Past its 4-byte header, the modifier holds the precision above a signed scale of 11 bits.
	precision, scale := (modifier-4)>>16, int((modifier-4)<<21>>21)
	return Form{
		Raw: appendJavaDecimal, placeholder: "0",
		JSON: func(out, text []byte) ([]byte, error) { return appendUnscaled(out, text, scale) },
		Schema: Schema{
			Kind: "bytes", name: "org.apache.kafka.connect.data.Decimal",
			details: fmt.Sprintf(`,"parameters":{"scale":"%d","connect.decimal.precision":"%d"}`, scale, precision),
		},
	}
}

func appendDecimalString(out, text []byte) ([]byte, error) {
	if name, ok := nonFinite[string(text)]; ok {
		return append(out, name...), nil
	}
	return append(out, text...), nil
}

var nonFinite = map[string]string{"NaN": "NAN", "Infinity": "POSITIVE_INFINITY", "-Infinity": "NEGATIVE_INFINITY"}

// appendJavaDecimal follows BigDecimal, which takes to an exponent below a millionth.
func appendJavaDecimal(out, text []byte) ([]byte, error) {
	unsigned := bytes.TrimPrefix(text, []byte("-"))
	if !bytes.HasPrefix(unsigned, []byte("0.000000")) || len(unsigned) == len("0.000000") {
		return append(out, text...), nil
	}
	fraction := unsigned[len("0."):]
	first := len(fraction) - max(1, len(bytes.TrimLeft(fraction, "0")))
	out = append(append(out, text[:len(text)-len(unsigned)]...), fraction[first])
	if rest := fraction[first+1:]; len(rest) > 0 {
		out = append(append(out, '.'), rest...)
	}
	return strconv.AppendInt(append(out, "E-"...), int64(first+1), 10), nil
}

// appendScaledDecimal writes a numeric that has no declared scale, without its trailing zeros.
func appendScaledDecimal(out, text []byte) ([]byte, error) {
	_, fraction, _ := bytes.Cut(text, []byte("."))
	fraction = bytes.TrimRight(fraction, "0")
	out = strconv.AppendInt(append(out, `{"scale":`...), int64(len(fraction)), 10)
	out, err := appendUnscaled(append(out, `,"value":`...), text, len(fraction))
	return append(out, '}'), err
}

// appendUnscaled writes Connect's decimal: the number times ten to the scale, in two's complement, as a base64 string.
func appendUnscaled(out, text []byte, scale int) ([]byte, error) {
	whole, fraction, _ := strings.Cut(string(text), ".")
	digits := whole + fraction + strings.Repeat("0", max(0, scale-len(fraction)))
	unscaled, ok := new(big.Int).SetString(digits[:max(1, min(len(digits), len(whole)+scale))], 10)
	if !ok {
		return nil, errNotNumber
	}
	negative := unscaled.Sign() < 0
	if negative {
		unscaled.Not(unscaled)
	}
	signed := unscaled.FillBytes(make([]byte, unscaled.BitLen()/8+1))
	for i := 0; negative && i < len(signed); i++ {
		signed[i] = ^signed[i]
	}
	return append(base64.StdEncoding.AppendEncode(append(out, '"'), signed), '"'), nil
}
