package event

import (
	"encoding/binary"
	"errors"
	"io"
)

// Shape is the columns of some rows. Rows of one shape share the pointer.
type Shape struct{ Columns []Column }

// SourceRow is a row together with its shape.
type SourceRow struct {
	Shape  *Shape
	Values Row
}

// Size is the number of bytes in the row's values.
func (r Row) Size() (size int) {
	for _, value := range r {
		size += len(value)
	}
	return size
}

const lengthSize = 4

// Pack lays the row out as a DataRow message does: each value follows its length, which is -1 for NULL.
// Parked events are stored in this form.
func (r Row) Pack() []byte {
	packed := make([]byte, 0, r.Size()+lengthSize*len(r))
	for _, value := range r {
		length := int32(len(value))
		if value == nil {
			length = -1
		}
		packed = append(binary.BigEndian.AppendUint32(packed, uint32(length)), value...)
	}
	return packed
}

// Unpack is the reverse of Pack. The row points into packed.
func Unpack(packed []byte) (row Row, err error) {
	for len(packed) >= lengthSize {
		length, rest := int(int32(binary.BigEndian.Uint32(packed))), packed[lengthSize:]
		if length > len(rest) {
			break
		}
		if length < 0 {
			row, packed = append(row, nil), rest
		} else {
			row, packed = append(row, rest[:length:length]), rest[length:]
		}
	}
	if len(packed) > 0 {
		return nil, errors.New("a stored row ends in the middle of a value")
	}
	return row, nil
}

// omitted stands for a value that is too large to hold. Postgres prints no value with a NUL in it.
const omitted = "\x00"

// IsOmitted reports whether LargeRow.Copy has left the value out.
func IsOmitted(value []byte) bool { return string(value) == omitted }

// LargeRow is a row that is too large to hold, while it is still on its connection. It can be read once.
type LargeRow struct {
	// Size is the length of its message, and Columns the number of its values.
	Size, Columns int
	In            io.Reader
	// ReadLength reads what comes before each value, and returns the value's length, or -1 for NULL.
	ReadLength func(io.Reader) (int32, error)
}

// ReadLength reads the length before a value in a packed row.
func ReadLength(in io.Reader) (length int32, err error) {
	err = binary.Read(in, binary.BigEndian, &length)
	return length, err
}

// Copy writes the row to out in packed form. It returns the row with its large values omitted, in at most limit bytes.
func (l *LargeRow) Copy(out io.Writer, limit int) (Row, error) {
	row, in := make(Row, l.Columns), io.TeeReader(l.In, out)
	for i := range row {
		length, err := l.ReadLength(l.In)
		if err == nil {
			err = binary.Write(out, binary.BigEndian, length)
		}
		switch {
		case err != nil, length < 0:
		case int(length) > limit/l.Columns:
			row[i] = []byte(omitted)
			_, err = io.CopyN(out, l.In, int64(length))
		default:
			row[i] = make([]byte, length)
			_, err = io.ReadFull(in, row[i])
		}
		if err != nil {
			return nil, err
		}
	}
	return row, nil
}
