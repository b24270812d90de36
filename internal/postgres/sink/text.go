package sink

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"io"
	"math"
	"strconv"
	"sync"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// copyText reads as some of a batch's rows in COPY's text format.
type copyText struct {
	batch *change.Batch
	wants func(change.Op) bool
	// skip, unless it is nil, marks further rows to leave out.
	skip []bool
	// versioned puts the columns of changeColumns first.
	versioned bool

	mu      sync.Mutex
	row     int
	buffer  bytes.Buffer
	scratch []byte
	err     error
}

// end lets go of the batch, and returns the fault of a value, if any. When a connection breaks,
// pgx's CopyFrom returns while its goroutine may still read.
func (t *copyText) end() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.batch = nil
	return t.err
}

func (t *copyText) Read(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.batch == nil {
		return 0, io.ErrClosedPipe
	}
	for ; t.buffer.Len() < len(p) && t.row < t.batch.Len() && t.err == nil; t.row++ {
		if t.wants(t.batch.Ops[t.row]) && (t.skip == nil || !t.skip[t.row]) {
			t.buffer.Write(t.appendRow(t.buffer.AvailableBuffer()))
		}
	}
	if t.err != nil {
		return 0, t.err
	}
	if t.buffer.Len() == 0 {
		return 0, io.EOF
	}
	return t.buffer.Read(p)
}

func (t *copyText) appendRow(to []byte) []byte {
	b := t.batch
	if t.versioned {
		// Flipping the top bit keeps the order among signed numbers.
		to = append(strconv.AppendInt(to, int64(b.Versions[t.row].Order^1<<63), 10), '\t')
		to = append(strconv.AppendInt(to, int64(b.Versions[t.row].Ordinal^1<<63), 10), '\t')
		if b.Ops[t.row] == change.Delete {
			to = append(to, "t\t"...)
		} else {
			to = append(to, "f\t"...)
		}
	}
	for i := range b.Columns {
		c := &b.Table.Columns[i]
		switch v := b.Columns[i].At(t.row); {
		case v == nil:
			to = append(to, `\N`...)
		case c.Type.Width() > 0:
			to = appendValue(to, &c.Type, v)
		default:
			if !c.Type.IsText() {
				t.scratch = appendValue(t.scratch[:0], &c.Type, v)
				v = t.scratch
			}
			if bytes.IndexByte(v, 0) >= 0 {
				t.err = holdsNUL(b.Table, *c)
			}
			to = appendEscaped(to, v)
		}
		to = append(to, '\t')
	}
	to[len(to)-1] = '\n'
	return to
}

func holdsNUL(t *schema.Table, c schema.Column) error {
	return contract.Faultf("column %s holds text with a NUL character, which Postgres cannot store; "+
		"change the value, or list %s.%[1]s in exclude_columns", c.Name, t.Name)
}

var escapes = [256]byte{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}

func appendEscaped(to, text []byte) []byte {
	from := 0
	for i, c := range text {
		if escapes[c] != 0 {
			to = append(to, text[from:i]...)
			to = append(to, '\\', escapes[c])
			from = i + 1
		}
	}
	return append(to, text[from:]...)
}

// appendValue is schema.Type.Format without its allocations for the common types.
func appendValue(to []byte, t *schema.Type, v schema.Value) []byte {
	if t.IsText() {
		return append(to, v...)
	}
	if t.Array {
		return append(to, t.Format(v)...)
	}
	switch t.Kind {
	case schema.Bool:
		return append(to, "ft"[v[0]])
	case schema.Int:
		shift := 64 - 8*len(v)
		return strconv.AppendInt(to, int64(unsigned(v)<<shift)>>shift, 10)
	case schema.Uint:
		return strconv.AppendUint(to, unsigned(v), 10)
	case schema.Float:
		if t.Size == 32 {
			return strconv.AppendFloat(to, float64(math.Float32frombits(uint32(unsigned(v)))), 'g', -1, 32)
		}
		return strconv.AppendFloat(to, math.Float64frombits(unsigned(v)), 'g', -1, 64)
	case schema.Decimal:
		return schema.AppendDecimalText(to, v, t.Scale)
	case schema.Date:
		return time.Unix(v.Int64()*24*60*60, 0).UTC().AppendFormat(to, time.DateOnly)
	case schema.Timestamp, schema.Instant:
		// The layout that Go formats fastest. A timestamp without a zone ignores the Z.
		return time.UnixMicro(v.Int64()).UTC().AppendFormat(to, time.RFC3339Nano)
	case schema.UUID:
		return hex.AppendEncode(to, v)
	case schema.Bytes:
		return hex.AppendEncode(append(to, `\x`...), v)
	}
	return append(to, t.Format(v)...)
}

func unsigned(v schema.Value) uint64 {
	var word [8]byte
	copy(word[:], v)
	return binary.LittleEndian.Uint64(word[:])
}
