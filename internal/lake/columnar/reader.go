package columnar

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	pq "github.com/apache/arrow-go/v18/parquet/schema"

	"instep/internal/schema"
)

// Reader reads a file.
type Reader struct {
	file *file.Reader
	// Fields are the file's columns, each in the type that holds its values as they are.
	Fields []Field
}

// NewReader reads the footer of a file that a Writer wrote. Each column of a row group is read at once.
func NewReader(from parquet.ReaderAtSeeker) (*Reader, error) {
	properties := parquet.NewReaderProperties(nil)
	// A page holds whole values, so the library's limits would refuse a file that has a huge one.
	properties.MaxCompressedPageSize = math.MaxInt32
	properties.MaxUncompressedPageSize = math.MaxInt32
	return newReader(from, properties)
}

// NewForeignReader reads the footer of any program's file, whose row groups may be of any size. It
// refuses columns other than plain ones and lists of those.
func NewForeignReader(from parquet.ReaderAtSeeker) (*Reader, error) {
	properties := parquet.NewReaderProperties(nil)
	properties.BufferedStreamEnabled = true
	properties.MaxCompressedPageSize = properties.MaxUncompressedPageSize
	return newReader(from, properties)
}

func newReader(from parquet.ReaderAtSeeker, properties *parquet.ReaderProperties) (r *Reader, err error) {
	defer contain(&err)
	r = &Reader{}
	r.file, err = file.NewParquetReader(from, file.WithReadProps(properties))
	if err != nil {
		return nil, err
	}
	columns := r.file.MetaData().Schema
	for i, c := range columns.Columns() {
		top := columns.ColumnRoot(i)
		if group, nested := top.(*pq.GroupNode); nested && !isList(group) {
			return nil, fmt.Errorf("column %s: the lake has lists, but no other nested type", top.Name())
		}
		t, err := natural(c)
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", top.Name(), err)
		}
		r.Fields = append(r.Fields, Field{ID: int(top.FieldID()), Name: top.Name(), Type: t})
	}
	return r, nil
}

func isList(group *pq.GroupNode) bool {
	if _, list := group.LogicalType().(pq.ListLogicalType); !list || group.NumFields() != 1 {
		return false
	}
	inner, nested := group.Field(0).(*pq.GroupNode)
	if !nested {
		return true
	}
	return inner.NumFields() == 1 && inner.Field(0).Type() == pq.Primitive &&
		inner.Field(0).RepetitionType() != parquet.Repetitions.Repeated
}

// contain turns the library's panic over a damaged file into an error.
func contain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the file is damaged: %v", cause)
	}
}

// Rows is the number of rows.
func (r *Reader) Rows() int64 { return r.file.NumRows() }

// Want asks for a column in a type that is stored as the column is, or as a wider decimal.
type Want struct {
	// Column is a place in Fields, or -1 for NULL in every row.
	Column int
	Type   schema.Type
}

// ByID asks for fields by their ids. One that the file lacks reads as NULL.
func (r *Reader) ByID(fields []Field) ([]Want, error) {
	wants := make([]Want, len(fields))
	for i, f := range fields {
		column := slices.IndexFunc(r.Fields, func(have Field) bool { return have.ID == f.ID })
		wants[i] = Want{column, f.Type}
		if column >= 0 && !Promotes(r.Fields[column].Type, Stored(f.Type)) {
			return nil, fmt.Errorf("column %s is stored in another type than its schema gives", f.Name)
		}
	}
	return wants, nil
}

// Promotes reports whether files of one stored type can be read as another.
func Promotes(from, to schema.Type) bool {
	if from.Kind == schema.Decimal && from.Size < to.Size {
		from.Size = to.Size
	}
	return from == to
}

// ValueError is a value that no logical type can hold.
type ValueError struct {
	Row    int64 // from 0
	Column string
	Err    error
}

func (e ValueError) Error() string {
	return fmt.Sprintf("row %d, column %s: %v", e.Row+1, e.Column, e.Err)
}

// Scan gives each row with its place in the file. The values are valid until it returns.
func (r *Reader) Scan(ctx context.Context, wants []Want, each func(place int64, row []schema.Value) error) (err error) {
	defer contain(&err)
	row := make([]schema.Value, len(wants))
	cursors := make([]*cursor, len(wants))
	var place int64
	for g := range r.file.NumRowGroups() {
		group := r.file.RowGroup(g)
		for i, want := range wants {
			if want.Column < 0 {
				continue
			}
			if cursors[i] == nil {
				cursors[i] = newCursor(r.file.MetaData().Schema.Column(want.Column), want.Type, int(min(r.Rows(), stepValues/2)))
			}
			cursors[i].from, err = group.Column(want.Column)
			if err != nil {
				return err
			}
		}
		for end := place + group.NumRows(); place < end; place++ {
			if place%stepValues == 0 && ctx.Err() != nil {
				return ctx.Err()
			}
			for i, c := range cursors {
				if c == nil {
					continue
				}
				row[i] = c.next()
				if c.err != nil {
					return ValueError{place, r.Fields[wants[i].Column].Name, c.err}
				}
			}
			if err := each(place, row); err != nil {
				return err
			}
		}
		for _, c := range cursors {
			if c != nil {
				_ = c.from.Close() // it only returns buffers
			}
		}
	}
	return nil
}
