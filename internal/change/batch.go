package change

import (
	"maps"
	"slices"
	"time"

	"instep/internal/schema"
)

// Op is what happened to a row, or to the whole table. The numbers are stored.
type Op uint8

// The operations. An update that changes the key, or any update of a table without a key, is a
// Delete and an Insert.
const (
	Insert   Op = 1
	Update   Op = 2
	Delete   Op = 3 // only the key is sure to be set; without a key, the whole row is
	Load     Op = 4 // a row that was read from the table
	Reload   Op = 5 // no row: what came before is superseded, and Load rows follow
	Truncate Op = 6 // no row
	Drop     Op = 7 // no row: the table was dropped or renamed
)

// HasRow reports whether the operation is about one row.
func (o Op) HasRow() bool { return o < Reload }

// Batch is rows of one version of a table, column by column. Their versions order them, not their
// places.
type Batch struct {
	Table    *schema.Table
	Columns  []Vector
	Ops      []Op
	Versions []Version
	Times    []int64 // of the commit, in microseconds since 1970
	// Unknown has, by row, the places of the values that are NULL only because they are not known.
	Unknown map[int][]int
	size    int
}

// NewBatch returns an empty batch.
func NewBatch(table *schema.Table) *Batch {
	b := &Batch{Table: table, Columns: make([]Vector, len(table.Columns))}
	for i, c := range table.Columns {
		b.Columns[i].width = c.Type.Width()
	}
	return b
}

// Len is the number of rows.
func (b *Batch) Len() int { return len(b.Ops) }

// Size is about the memory that the rows take, in bytes.
func (b *Batch) Size() int { return b.size }

// Add copies in a row. If values is nil, every value is NULL.
func (b *Batch) Add(op Op, version Version, at time.Time, values []schema.Value) {
	const bookkeeping = 25
	if len(b.Ops) == cap(b.Ops) {
		b.grow()
	}
	b.Ops = append(b.Ops, op)
	b.Versions = append(b.Versions, version)
	b.Times = append(b.Times, at.UnixMicro())
	b.size += bookkeeping
	for i := range b.Columns {
		var v schema.Value
		if values != nil {
			v = values[i]
		}
		b.size += b.Columns[i].add(v)
	}
}

// AddValues copies in a row that is no change, such as a key to look up.
func (b *Batch) AddValues(values []schema.Value) { b.Add(Load, Version{}, time.Time{}, values) }

// Time is when a row was committed.
func (b *Batch) Time(row int) time.Time { return time.UnixMicro(b.Times[row]) }

// MarkUnknown says that some values of the last row are not known.
func (b *Batch) MarkUnknown(columns []int) {
	if len(columns) == 0 {
		return
	}
	if b.Unknown == nil {
		b.Unknown = map[int][]int{}
	}
	b.Unknown[b.Len()-1] = columns
}

// grow doubles the room for rows. Append alone would copy a large batch five times over.
func (b *Batch) grow() {
	more := max(b.Len(), 8)
	b.Ops = slices.Grow(b.Ops, more)
	b.Versions = slices.Grow(b.Versions, more)
	b.Times = slices.Grow(b.Times, more)
	for i := range b.Columns {
		v := &b.Columns[i]
		v.Nulls = slices.Grow(v.Nulls, more)
		v.Data = slices.Grow(v.Data, min(len(v.Data), 4<<20))
		if v.width == 0 {
			v.ends = slices.Grow(v.ends, more)
		}
	}
}

// Row returns the values of a row, in the storage of into. They are valid until the batch changes.
func (b *Batch) Row(row int, into []schema.Value) []schema.Value {
	into = into[:0]
	for i := range b.Columns {
		into = append(into, b.Columns[i].At(row))
	}
	return into
}

// AppendKey appends bytes that are the same for two rows exactly if these columns are.
func (b *Batch) AppendKey(to []byte, row int, columns []int) []byte {
	for _, i := range columns {
		to = schema.AppendElement(to, b.Columns[i].At(row))
	}
	return to
}

// Clone returns a batch with the same rows and memory of its own.
func (b *Batch) Clone() *Batch {
	c := &Batch{
		Table: b.Table, Ops: slices.Clone(b.Ops), Versions: slices.Clone(b.Versions), Times: slices.Clone(b.Times),
		Unknown: maps.Clone(b.Unknown), size: b.size,
	}
	for _, v := range b.Columns {
		c.Columns = append(c.Columns, Vector{slices.Clone(v.Data), slices.Clone(v.Nulls), slices.Clone(v.ends), v.width})
	}
	return c
}

// Converted returns the rows in a version of the table that differs only in types. It shares the
// memory of the columns whose types are the same, and passes each value of the others through convert.
func (b *Batch) Converted(to *schema.Table, convert func(column int, v schema.Value) schema.Value) *Batch {
	c := *b
	c.Table = to
	c.Columns = slices.Clone(b.Columns)
	for i := range to.Columns {
		t := &to.Columns[i].Type
		if *t == b.Table.Columns[i].Type {
			continue
		}
		c.Columns[i] = Vector{Data: make([]byte, 0, b.Len()*t.Width()), Nulls: make([]byte, 0, b.Len()), width: t.Width()}
		for row := range b.Len() {
			c.Columns[i].add(convert(i, b.Columns[i].At(row)))
		}
	}
	return &c
}

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() {
	b.Ops = b.Ops[:0]
	b.Versions = b.Versions[:0]
	b.Times = b.Times[:0]
	b.size = 0
	b.Unknown = nil
	for i := range b.Columns {
		v := &b.Columns[i]
		v.Data = v.Data[:0]
		v.Nulls = v.Nulls[:0]
		v.ends = v.ends[:0]
	}
}

// Vector is the values of one column.
type Vector struct {
	// Data is the values end to end. In a type of fixed width, NULL takes its place as zeros.
	Data []byte
	// Nulls has a byte for each row: 1 for NULL, else 0.
	Nulls []byte
	ends  []int
	width int
}

func (v *Vector) add(value schema.Value) (size int) {
	if value == nil {
		v.Nulls = append(v.Nulls, 1)
		v.Data = append(v.Data, make([]byte, v.width)...)
	} else {
		v.Nulls = append(v.Nulls, 0)
		v.Data = append(v.Data, value...)
	}
	if v.width > 0 {
		return 1 + v.width
	}
	v.ends = append(v.ends, len(v.Data))
	return 9 + len(value)
}

// At returns a row's value.
func (v *Vector) At(row int) schema.Value {
	switch {
	case v.Nulls[row] != 0:
		return nil
	case v.width > 0:
		return v.Data[row*v.width : (row+1)*v.width]
	case len(v.Data) == 0:
		return schema.Value{}
	case row == 0:
		return v.Data[:v.ends[0]]
	}
	return v.Data[v.ends[row-1]:v.ends[row]]
}
