package sink

import (
	"fmt"
	"slices"
	"strings"

	"instep/internal/postgres"
	"instep/internal/replicate/contract"
)

// refill gives a table the columns and the rows of another. Users' columns keep their values by key.
func (tx transaction) refill(r *relation, d *difference, from *relation) (err error) {
	if d.recast && d.userColumns != nil {
		if err := tx.keepKeys(r, d, from); err != nil {
			return err
		}
	}
	var restoreUserColumns []string
	if d.rekeyed {
		restoreUserColumns, err = tx.saveUserColumns(r, d)
		if err != nil {
			return err
		}
	}
	if d.rekeyed || d.rewrites() && d.userColumns == nil {
		if err := tx.empty(r); err != nil {
			return err
		}
	}
	var removed []userObject
	if d.alters() {
		removed, err = (&reshaping{tx: tx, diff: d, table: r, refill: true}).reshape()
		if err != nil {
			return err
		}
	}
	if err := tx.replaceRows(r, d, from); err != nil {
		return err
	}
	if err := tx.run(restoreUserColumns...); err != nil {
		return err
	}
	return tx.restoreUserObjects(removed)
}

// keepKeys leaves the rows whose keys print like one of another table's. Those can take its types,
// so the key need not go.
func (tx transaction) keepKeys(r *relation, d *difference, from *relation) error {
	if err := r.lockOutReaders(tx); err != nil {
		return err
	}
	if referenced, err := r.referenced(tx); err != nil || referenced && !tx.replica {
		return err
	}
	var same []string
	for _, i := range d.to.Table.KeyIndexes() {
		s := d.columns[i]
		same = append(same, "t."+postgres.Ident(s.old.Name)+`::text COLLATE "C" = s.`+byName(s.column)+"::text")
	}
	d.rekeyed = false
	return tx.deleteUnmatched(r, from, strings.Join(same, " AND "))
}

// saveUserColumns comes before a table is emptied for another key. It saves the values of the users' own
// columns, and returns the statements that give them to the new rows, which it finds by the columns of the old key.
func (tx transaction) saveUserColumns(r *relation, d *difference) ([]string, error) {
	extra := slices.DeleteFunc(slices.Clone(d.userColumns), func(a attribute) bool { return a.Generated || a.Identity })
	if len(extra) == 0 || len(r.key) == 0 {
		return nil, nil
	}
	var saved, same, restored []string
	for i, part := range r.key {
		at := slices.IndexFunc(d.columns, func(s columnChange) bool { return s.old != nil && s.old.Number == part.Number })
		if at < 0 {
			return nil, contract.Faultf("its key has gone, so the values of column %s, which was added to its copy, cannot follow their rows; "+
				"rename the table in the copy to keep them, and it is made afresh", extra[0].Name)
		}
		s := d.columns[at]
		saved = append(saved, fmt.Sprintf("%s::text AS key%d", postgres.Ident(s.old.Name), i))
		same = append(same, fmt.Sprintf(`t.%s::text COLLATE "C" = s.key%d`, byName(s.column), i))
	}
	for i, a := range extra {
		saved = append(saved, fmt.Sprintf("%s AS value%d", postgres.Ident(a.Name), i))
		restored = append(restored, fmt.Sprintf("%s = s.value%d", postgres.Ident(a.Name), i))
	}
	if err := r.lockOutReaders(tx); err != nil {
		return nil, err
	}
	err := tx.run("CREATE TEMPORARY TABLE instep_extra AS SELECT " + strings.Join(saved, ", ") + " FROM ONLY " + r.String())
	return []string{
		"UPDATE ONLY " + r.String() + " t SET " + strings.Join(restored, ", ") +
			" FROM pg_temp.instep_extra s WHERE " + strings.Join(same, " AND "),
		"DROP TABLE pg_temp.instep_extra",
	}, err
}
