package swap

import (
	"context"
	"slices"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// replacement is a foreign key that takes the place of one of the user's, on the same table, while the bridge stands.
type replacement struct{ real, standIn mysql.ForeignKey }

// replacements gives the children's keys to the shadow, and the table's own keys made lenient: the
// shadow enforces those, and after the RENAME the old rows must refuse no change of a parent,
// nor a cascade that reaches them through other old rows.
func replacements(t *shadow.Table, standIns []mysql.ForeignKey) []replacement {
	var all []replacement
	before := t.KeysBefore()
	for i, now := range t.KeysAfter() {
		j := indexOfKey(before, now)
		if j < 0 {
			continue
		}
		old := before[j]
		if now.Child != t.Source() {
			all = append(all, replacement{real: old, standIn: standIns[i]})
			continue
		}
		lenient := old
		lenient.Name = t.Spec.ObjectName(spec.LenientKey, i)
		if !old.ActsOnDelete() {
			lenient.OnDelete = "CASCADE"
		}
		if !old.ActsOnUpdate() && !slices.ContainsFunc(old.Columns, t.Spec.Before.Definition.Computes) { // or the server refuses
			lenient.OnUpdate = "CASCADE"
		}
		if lenient.OnDelete != old.OnDelete || lenient.OnUpdate != old.OnUpdate {
			all = append(all, replacement{real: old, standIn: lenient})
		}
	}
	return all
}

// keysSQL gives the shadow its own foreign keys, and makes the replacements.
func (b bridge) keysSQL(ctx context.Context, t *shadow.Table) ([]string, error) {
	standIns, err := standInKeys(ctx, b.group, t)
	if err != nil {
		return nil, err
	}
	own := slices.DeleteFunc(slices.Clone(standIns), func(fk mysql.ForeignKey) bool { return fk.Child != t.Name })
	statements := ddl.AddKeys(own)
	for _, r := range replacements(t, standIns) {
		statements = append(statements, replaceKeySQL(r.real, r.standIn))
	}
	return statements, nil
}

// restoreKeysSQL takes back the replacements that the catalog shows to have been made.
func (b bridge) restoreKeysSQL(ctx context.Context, t *shadow.Table) ([]string, error) {
	standIns, err := standInKeys(ctx, b.group, t)
	if err != nil {
		return nil, err
	}
	var statements []string
	for _, r := range replacements(t, standIns) {
		now, err := b.group.DB.Parents(ctx, r.real.Child)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(now, func(fk mysql.ForeignKey) bool { return fk.Name == r.standIn.Name }) {
			r.real.Indexes = nil
			statements = append(statements, replaceKeySQL(r.standIn, r.real))
		}
	}
	return statements, nil
}

func replaceKeySQL(old, now mysql.ForeignKey) string {
	clauses := append(ddl.KeepIndexes(now.Indexes), "DROP FOREIGN KEY "+syntax.Ident(old.Name), now.Add())
	return ddl.Alter(old.Child, clauses, ddl.InPlace)
}
