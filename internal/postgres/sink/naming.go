package sink

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"

	"instep/internal/postgres"
	"instep/internal/schema"
)

// naming says where the copy's tables are.
type naming struct {
	// schema holds the copy's state, and mark is the part of its name that no other copy has.
	schema, mark string
	home         string // the source's schema whose tables go to public
}

func newNaming(config Config) naming {
	sum := sha256.Sum256([]byte(config.Owner))
	mark := fmt.Sprintf("%x", sum[:4])
	readable := strings.NewReplacer("-", "_", ".", "_", "/", "_").Replace(strings.ToLower(config.Owner))
	return naming{schema: fmt.Sprintf("%s%.40s_%s", postgres.CopyPrefix, readable, mark), mark: mark, home: config.Home}
}

// forReaders is where readers find one of the source's tables.
func (n naming) forReaders(name schema.Name) schema.Name {
	switch name.Schema {
	case n.home:
		name.Schema = "public"
	case schema.DroppedSchema:
		name.Schema = n.schema
	}
	return name
}

// own names a table in the copy's own schema.
func (n naming) own(table string) string { return postgres.Ident(n.schema, table) }

// changesOf is the table of the changes that came while a generation was hidden.
func (n naming) changesOf(id string) string { return n.own("changes_" + id) }

// spareName is free in any schema.
func (n naming) spareName(id string) string { return "instep_" + n.mark + "_" + id }

// shownAs is the layout in which readers see a table, with the types that another layout has for its columns.
func (n naming) shownAs(t *schema.Table, types *layout) *layout {
	l := &layout{Table: t, Types: types.Types, At: n.forReaders(t.Name)}
	if len(t.Columns) < len(l.Types) {
		l.Types = maps.Clone(l.Types)
		maps.DeleteFunc(l.Types, func(id schema.ColumnID, _ string) bool { return t.Index(id) < 0 })
	}
	return l
}

func quoted(n schema.Name) string { return postgres.Ident(n.Schema, n.Table) }
