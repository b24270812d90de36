package source

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/mysql/shape"
	"instep/internal/mysql/value"
	"instep/internal/schema"
)

// layout is how a table's rows are logged, and what the stream does with them.
type layout struct {
	logged *replication.TableMapEvent
	name   schema.Name
	fields []value.Field
	// unreadable, if set, says why the rows cannot even be told apart.
	unreadable error

	// The rest holds for one version of the stream's tables.
	version  int
	table    *table // nil unless its rows are copied
	children []reference
	// target is the copy's table that the codecs are for.
	target *schema.Table
	places []int // of each of its columns among the fields
	codecs []value.Codec
	keys   []int // of its key's columns among the fields
}

// reference is a link to the layout's table.
type reference struct {
	child
	// places are those of the referenced columns, or nil if the rows do not show them.
	places []int
	// codecs are nil unless the values can be had in the types of the child's columns.
	codecs []value.Codec
}

func (st *stream) mapTable(m *replication.TableMapEvent) {
	if l := st.layouts[m.TableID]; l != nil && l.logged == m {
		return
	}
	l := &layout{logged: m, name: st.nameIn(m), version: -1, fields: make([]value.Field, len(m.ColumnType))}
	for i := range l.fields {
		var err error
		l.fields[i], err = value.NewField(m.ColumnType[i], m.ColumnMeta[i])
		if err != nil {
			l.unreadable = err
		}
	}
	st.layouts[m.TableID] = l
}

func (l *layout) place(column string) int {
	return slices.IndexFunc(l.logged.ColumnName, func(name []byte) bool { return strings.EqualFold(string(name), column) })
}

// bind ties a layout to the tables as they now are. It says why if the rows are not those of its table.
func (st *stream) bind(l *layout) (mismatch string) {
	l.version = st.tables.version
	l.table = nil
	l.target = nil
	l.children = nil
	for _, c := range st.tables.childrenOf(l.name) {
		l.children = append(l.children, l.refer(c))
	}
	t := st.tables.byName[l.name]
	if t == nil || t.unsure != "" || t.shape.Unfit != "" {
		return ""
	}
	if l.unreadable == nil {
		mismatch = st.compare(l, t.shape)
	}
	if mismatch == "" {
		l.table = t
	}
	return mismatch
}

func (l *layout) refer(c child) reference {
	r := reference{child: c}
	for _, column := range c.link.Referenced {
		r.places = append(r.places, l.place(column))
		if l.place(column) < 0 || l.unreadable != nil {
			return reference{child: c}
		}
	}
	if c.link.Indirect || c.unsure != "" || len(c.link.Columns) != len(r.places) {
		return r
	}
	logical := c.shape.Logical(c.id, c.name)
	logical.Key = c.link.Columns
	var codecs []value.Codec
	for i, at := range logical.KeyIndexes() {
		t := c.shape.Columns[at].Type
		if t.Family() == shape.Enum || !l.fields[r.places[i]].Holds(t) {
			return r
		}
		codecs = append(codecs, value.NewCodec(t, logical, at))
	}
	r.codecs = codecs
	return r
}

// compare says how a table's map differs from the shape that its DDL has led to.
func (st *stream) compare(l *layout, t *shape.Table) string {
	m := l.logged
	if len(m.ColumnName) == 0 {
		return "its rows were logged without the names of their columns (binlog_row_metadata was not FULL)"
	}
	const how = "its rows are logged with other columns than its DDL has led to"
	unsigned, collations := m.UnsignedMap(), m.CollationMap()
	for i, name := range m.ColumnName {
		if i >= len(t.Columns) {
			if strings.HasPrefix(string(name), "DB_ROW_HASH_") || strings.HasPrefix(string(name), "!hidden!") { // the server's own, for an index
				continue
			}
			return how
		}
		c := t.Columns[i]
		_, nullable := m.Nullable(i)
		if !strings.EqualFold(c.Name, string(name)) || !l.fields[i].Is(c.Type) || nullable == c.NotNull ||
			c.Family() == shape.Integer && unsigned[i] != c.Unsigned || c.Family() == shape.Text && st.collations[int(collations[i])] != c.Charset {
			return how + ": " + string(name)
		}
	}
	if len(m.ColumnName) < len(t.Columns) {
		return how
	}
	return ""
}

// aim makes the codecs for a copy's version of the table.
func (d *rowDecoder) aim(l *layout, target *schema.Table) error {
	if l.unreadable != nil {
		return l.unreadable
	}
	l.target = nil
	l.places = nil
	l.codecs = nil
	l.keys = nil
	enums, sets := l.logged.EnumStrValueMap(), l.logged.SetStrValueMap()
	for i, c := range target.Columns {
		at := l.table.shape.Index(c.ID)
		if at < 0 {
			return fmt.Errorf("the log has no column %s", c.Name)
		}
		t := l.table.shape.Columns[at].Type
		if t.Family() == shape.Enum {
			t.Labels = nil
			for _, label := range slices.Concat(enums[at], sets[at]) {
				text, err := d.encoder.Charsets.Append(d.ctx, nil, []byte(label), t.Charset)
				if err != nil {
					return err
				}
				t.Labels = append(t.Labels, string(text))
			}
			if t.Labels == nil {
				return errors.New("the log has no labels for column " + c.Name)
			}
		}
		codec := value.NewCodec(t, target, i).RefusingZeroDates(c.RefusesZeroDates && !l.table.shape.Columns[at].NotNull)
		l.places, l.codecs = append(l.places, at), append(l.codecs, codec)
		if target.IsKey(c.ID) {
			l.keys = append(l.keys, at)
		}
	}
	l.target = target
	return nil
}
