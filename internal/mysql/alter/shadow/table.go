package shadow

import (
	"context"
	"slices"
	"strings"
	"time"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/rowkey"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// Table is the shadow of one table.
type Table struct {
	Spec *spec.Rebuild
	// Mapping is nil until the shadow has been created or Map has been called. Undoing a rebuild needs none.
	Mapping *spec.Mapping
	// Name is where the shadow is now. That is Spec.Shadow, unless it lies in a private schema.
	Name syntax.Name

	db       *mysql.DB
	admin    *ddl.Admin
	group    spec.Group    // the rebuilds that are swapped with it, its own included
	lastScan time.Duration // how long ScanForeignKeys took
}

// Source is the user's table.
func (t *Table) Source() syntax.Name { return t.Spec.Before.Name }

// Map sets Mapping from Spec.
func (t *Table) Map() (err error) {
	t.Mapping, err = spec.NewMapping(t.Spec)
	return err
}

// locate reports whether the shadow exists, and sets Name. A swap attempt may have moved it out of its private schema.
func (t *Table) locate(ctx context.Context) (bool, error) {
	if t.Spec.Private != "" {
		t.Name.Schema = t.Spec.Private
		exists, err := t.db.Exists(ctx, t.Name)
		if exists || err != nil || !t.Spec.SwapAttempted {
			return exists, err
		}
	}
	t.Name = t.Spec.Shadow
	return t.db.Exists(ctx, t.Name)
}

// KeysBefore returns the foreign keys at both ends of the table that its swap must move. One between
// two tables of the group is its child's to move.
func (t *Table) KeysBefore() []mysql.ForeignKey { return t.keysOf(t.Spec.Before) }

// KeysAfter returns those that the swap must leave it with.
func (t *Table) KeysAfter() []mysql.ForeignKey { return t.keysOf(t.Spec.After) }

func (t *Table) keysOf(version *mysql.Table) []mysql.ForeignKey {
	return slices.DeleteFunc(version.ForeignKeys(), func(fk mysql.ForeignKey) bool {
		return fk.Child != t.Source() && t.group.Has(fk.Child)
	})
}

// Describe names a row for people.
func (t *Table) Describe(ctx context.Context, key rebuild.Key) string {
	ks := t.SourceKey()
	values := ks.Literals(key)
	shown := ks.Each(", ", func(i int, c rowkey.Column) string {
		switch c.Def.Family() {
		case mysql.Text:
			return "QUOTE(CONVERT(" + values[i] + " USING utf8mb4))"
		case mysql.Enum:
			if c.Def.Base == "enum" {
				return "QUOTE(ELT(" + values[i] + ", " + strings.Join(c.Def.Labels(), ", ") + "))"
			}
		default:
		}
		return syntax.Literal(values[i])
	})
	row, err := mysql.QueryRow(ctx, t.db, "SELECT "+shown)
	return ks.Each(", ", func(i int, c rowkey.Column) string {
		if err != nil {
			return c.Def.Name + "=" + values[i]
		}
		return c.Def.Name + "=" + row.Text(i)
	})
}
