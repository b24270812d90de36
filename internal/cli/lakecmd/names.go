package lakecmd

import (
	"context"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"instep/internal/cli/command"
	"instep/internal/lake"
	"instep/internal/schema"
)

// snapshotTime is a layout that --as-of reads back exactly.
const snapshotTime = "2006-01-02T15:04:05.000Z07:00"

// tableName reads namespace.table. Either part may hold dots, so the lake's own names come first.
func tableName(ctx context.Context, l *lake.Lake, text string) (schema.Name, error) {
	tables, err := l.Catalog.Tables(ctx)
	if err != nil {
		return schema.Name{}, err
	}
	namespace, table, _ := strings.Cut(text, ".")
	name := schema.Name{Schema: namespace, Table: table}
	if _, exists := tables[name]; exists {
		return name, nil
	}
	for other := range tables {
		if other.String() == text {
			return other, nil
		}
	}
	const longest = 255 // in the catalog's layout
	if namespace == "" || table == "" || max(len(namespace), len(table)) > longest || !utf8.ValidString(text) {
		return name, command.Usagef("a table's name is namespace.table, with up to %d bytes of UTF-8 in each part\n"+
			"  instep lake tables lists those that there are", longest)
	}
	return name, nil
}

// nameHistory returns the tables that have had a name.
func nameHistory(ctx context.Context, l *lake.Lake, text string) (schema.Name, lake.NameHistory, error) {
	name, err := tableName(ctx, l, text)
	if err != nil {
		return name, nil, err
	}
	history, err := l.NameHistory(ctx, name)
	return name, history, err
}

// lastTableNamed returns the table that has a name, or had it last. It logs a notice if that table has been dropped.
func lastTableNamed(ctx context.Context, l *lake.Lake, text string, log io.Writer) (*lake.Table, error) {
	name, history, err := nameHistory(ctx, l, text)
	if err != nil {
		return nil, err
	}
	t := history.Last()
	if t.Name != name {
		fmt.Fprintln(log, droppedNotice(t))
	}
	return t, nil
}

func droppedNotice(t *lake.Table) string {
	d, _ := t.Dropped()
	return fmt.Sprintf("%s was dropped at %s, and is kept as %s", d.Name, d.At.Format(snapshotTime), t.Name)
}
