package rows

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/mysql/shape"
	"instep/internal/mysql/source/tracker"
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

	// The rest holds for one version of the tracker's tables.
	version  int
	table    *tracker.Table // nil unless its rows are copied
	children []reference
	// target is the copy's table that the codecs are for.
	target  *schema.Table
	indexes []int // of each of its columns among the fields
	codecs  []value.Codec
	keys    []int // of its key's columns among the fields
}

// reference is a link to the layout's table.
type reference struct {
	child tracker.Child
	// indexes are those of the referenced columns, or nil if the rows do not show them.
	indexes []int
	// codecs are nil unless the values can be had in the types of the child's columns.
	codecs []value.Codec
}

func newLayout(m *replication.TableMapEvent, name schema.Name) *layout {
	l := &layout{logged: m, name: name, version: -1, fields: make([]value.Field, len(m.ColumnType))}
	for i := range l.fields {
		var err error
		l.fields[i], err = value.NewField(m.ColumnType[i], m.ColumnMeta[i])
		if err != nil {
			l.unreadable = err
		}
	}
	return l
}

func (l *layout) reference(c tracker.Child) reference {
	r := reference{child: c}
	for _, column := range c.Link.Referenced {
		at := slices.IndexFunc(l.logged.ColumnName, func(name []byte) bool { return strings.EqualFold(string(name), column) })
		if at < 0 || l.unreadable != nil {
			return reference{child: c}
		}
		r.indexes = append(r.indexes, at)
	}
	if c.Link.Indirect || c.Table.Unsure != "" || len(c.Link.Columns) != len(r.indexes) {
		return r
	}
	logical := c.Table.Shape.Logical(c.Table.ID, c.Table.Name)
	logical.Key = c.Link.Columns
	var codecs []value.Codec
	for i, at := range logical.KeyIndexes() {
		t := c.Table.Shape.Columns[at].Type
		if t.Family() == shape.Enum || !l.fields[r.indexes[i]].Holds(t) {
			return r
		}
		codecs = append(codecs, value.NewCodec(t, logical, at))
	}
	r.codecs = codecs
	return r
}

// mismatch says how the map differs from the shape that the table's DDL has led to, or returns "".
// An unreadable map is let pass, so that its first row fails the table with the reason.
func (l *layout) mismatch(t *shape.Table, collations map[int]string) string {
	const how = "its rows are logged with other columns than its DDL has led to"
	m := l.logged
	if l.unreadable != nil {
		return ""
	}
	if len(m.ColumnName) == 0 {
		return "its rows were logged without the names of their columns (binlog_row_metadata was not FULL)"
	}
	unsigned, collationOf := m.UnsignedMap(), m.CollationMap()
	for i, logged := range m.ColumnName {
		name := string(logged)
		if i >= len(t.Columns) {
			if strings.HasPrefix(name, "DB_ROW_HASH_") || strings.HasPrefix(name, "!hidden!") { // the server's own, for an index
				continue
			}
			return how
		}
		c := t.Columns[i]
		_, nullable := m.Nullable(i)
		switch {
		case !strings.EqualFold(c.Name, name), !l.fields[i].Is(c.Type), nullable == c.NotNull,
			c.Family() == shape.Integer && unsigned[i] != c.Unsigned,
			c.Family() == shape.Text && collations[int(collationOf[i])] != c.Charset:
			return how + ": " + name
		}
	}
	if len(m.ColumnName) < len(t.Columns) {
		return how
	}
	return ""
}

// makeCodecs prepares the layout for a copy's version of the table.
func (l *layout) makeCodecs(ctx context.Context, charsets *value.Charsets, target *schema.Table) error {
	if l.unreadable != nil {
		return l.unreadable
	}
	l.target = nil
	l.indexes = nil
	l.codecs = nil
	l.keys = nil
	enums, sets := l.logged.EnumStrValueMap(), l.logged.SetStrValueMap()
	for i, c := range target.Columns {
		at := l.table.Shape.Index(c.ID)
		if at < 0 {
			return fmt.Errorf("the log has no column %s", c.Name)
		}
		source := l.table.Shape.Columns[at]
		if source.Family() == shape.Enum {
			var err error
			source.Labels, err = toUTF8(ctx, charsets, slices.Concat(enums[at], sets[at]), source.Charset)
			if err != nil {
				return err
			}
			if source.Labels == nil {
				return errors.New("the log has no labels for column " + c.Name)
			}
		}
		l.indexes = append(l.indexes, at)
		l.codecs = append(l.codecs, value.NewCodec(source.Type, target, i).RefusingZeroDates(c.RefusesZeroDates && !source.NotNull))
		if target.IsKey(c.ID) {
			l.keys = append(l.keys, at)
		}
	}
	l.target = target
	return nil
}

func toUTF8(ctx context.Context, charsets *value.Charsets, labels []string, charset string) (converted []string, _ error) {
	for _, label := range labels {
		text, err := charsets.Append(ctx, nil, []byte(label), charset)
		if err != nil {
			return nil, err
		}
		converted = append(converted, string(text))
	}
	return converted, nil
}
