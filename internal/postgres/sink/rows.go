package sink

import (
	"fmt"
	"strings"

	"instep/internal/postgres"
	"instep/internal/schema"
)

// latest is a query for the last of each key's changes.
func latest(l *layout, changes string) string {
	key := strings.Join(l.key(byID), ", ")
	return "SELECT DISTINCT ON (" + key + ") deleted, " + l.each(byID) + " FROM (" + changes + ") changes" +
		" ORDER BY " + key + ", major DESC, minor DESC"
}

// weighted is a query for a keyless table's changes, each once, as 1 or -1 times a row.
func weighted(l *layout, changes string) string {
	return "SELECT * FROM (SELECT DISTINCT ON (major, minor) CASE WHEN deleted THEN -1 ELSE 1 END AS weight, " + l.each(byID) +
		" FROM (" + changes + ") changes) once"
}

// image tells rows apart by every value, also of a type that has no equality.
func image(l *layout, column func(schema.Column) string) string {
	return "ROW(" + l.each(column) + `)::text COLLATE "C"`
}

// totals is a query for each row among weighted ones, with the sum of its weights.
func totals(l *layout, weighted string) string {
	return "SELECT DISTINCT ON (image) *, sum(weight) OVER (PARTITION BY image) AS total" +
		" FROM (SELECT *, " + image(l, byID) + " AS image FROM (" + weighted + ") weighed) images"
}

// rowsOf is a query for a table's rows, by id and after one more column.
func rowsOf(r *relation, l *layout, first string) string {
	return "SELECT " + first + ", " + l.from(l, of("t", byName), nil) + " FROM ONLY " + r.String() + " t"
}

// apply brings changes into a table that has their layout.
func (tx transaction) apply(r *relation, d *difference, changes string) error {
	if len(d.to.Table.Key) == 0 {
		return tx.applyWeights(r, d.to, weighted(d.to, changes))
	}
	return tx.merge(r, d, latest(d.to, changes), "true")
}

// replaceRows makes one table's rows those of another, and writes only those that differ.
func (tx transaction) replaceRows(r *relation, d *difference, from *relation) error {
	l := d.to
	if len(l.Table.Key) == 0 {
		return tx.applyWeights(r, l, rowsOf(from, l, "1 AS weight")+" UNION ALL "+rowsOf(r, l, "-1"))
	}
	if err := tx.deleteUnmatched(r, from, r.sameKey(l, of("t", byName), of("s", byName))); err != nil {
		return err
	}
	differs := "NOT record_image_eq(ROW(" + l.each(of("t", byName)) + "), ROW(" + l.each(of("s", byID)) + "))"
	return tx.merge(r, d, rowsOf(from, l, "false AS deleted"), differs)
}

// deleteUnmatched deletes the rows t of one table for which no row s of another meets a condition.
func (tx transaction) deleteUnmatched(r, other *relation, condition string) error {
	return tx.run(fmt.Sprintf("DELETE FROM ONLY %s t WHERE NOT EXISTS (SELECT FROM ONLY %s s WHERE %s)", r, other, condition))
}

// merge applies at most one change to each key. Rows are updated where the condition holds.
func (tx transaction) merge(r *relation, d *difference, changes, condition string) error {
	l := d.to
	same := r.sameKey(l, of("t", byName), of("s", byID))
	names := l.each(byName)
	values := l.each(of("s", byID))
	merge := fmt.Sprintf(`MERGE INTO ONLY %s t USING (%s) s ON %s
		WHEN MATCHED AND s.deleted THEN DELETE
		WHEN MATCHED AND %s THEN UPDATE SET (%s) = ROW(%s)
		WHEN NOT MATCHED AND NOT s.deleted THEN INSERT (%[5]s) VALUES (%[6]s)`, r, changes, same, condition, names, values)
	collision := tx.try(func() error { return tx.run(merge) })
	if code := postgres.Code(collision); code != postgres.UniqueViolation && code != exclusionViolation {
		return collision
	}
	// A users' unique index is checked row by row, and rows may have passed a value on. So all that
	// change are taken out before any is put back, unless a foreign key would act on that.
	referenced, err := r.referenced(tx)
	if err != nil {
		return err
	}
	if referenced && !tx.replica {
		return collision
	}
	returned := values
	for i, a := range d.userColumns {
		if !a.Generated {
			names += ", " + postgres.Ident(a.Name)
			values += fmt.Sprintf(", s.extra%d", i)
			returned += fmt.Sprintf(", t.%s AS extra%d", postgres.Ident(a.Name), i)
		}
	}
	return tx.run(fmt.Sprintf(`WITH lifted AS (
		  DELETE FROM ONLY %s t USING (%s) s WHERE %s AND (s.deleted OR %s) RETURNING s.deleted, %s)
		INSERT INTO %[1]s (%[6]s) OVERRIDING SYSTEM VALUE SELECT %[7]s FROM lifted s WHERE NOT deleted AND (SELECT count(*) FROM lifted) > 0`,
		r, changes, same, condition, returned, names, values), merge)
}

// applyWeights adds each row to a keyless table as often as its weights say, after removing those that weigh
// less than nothing. Only a removal reads the table.
func (tx transaction) applyWeights(r *relation, l *layout, weighted string) error {
	return tx.run(fmt.Sprintf(`WITH totals AS MATERIALIZED (%[2]s),
		removed AS (DELETE FROM ONLY %[1]s WHERE ctid IN (
		  SELECT place FROM (
		    SELECT t.ctid AS place, s.total, row_number() OVER (PARTITION BY s.image) AS n
		    FROM ONLY %[1]s t JOIN totals s ON %[3]s = s.image WHERE s.total < 0) found
		  WHERE n <= -total) AND EXISTS (SELECT FROM totals WHERE total < 0) RETURNING 1)
		INSERT INTO %[1]s (%[4]s) SELECT %[5]s FROM totals, generate_series(1, total) WHERE (SELECT count(*) FROM removed) >= 0`,
		r, totals(l, weighted), image(l, of("t", byName)), l.each(byName), l.each(byID)))
}
