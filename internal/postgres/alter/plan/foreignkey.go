package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/syntax"
)

// foreignKey is one between clones, with its columns by number, which outlast a rename.
type foreignKey struct {
	constraint catalog.Constraint
	// child is nil if its table is the script's own, and so is parent.
	child, parent       *history
	columns, referenced []int16
}

func (t *tables) foreignKey(ctx context.Context, c catalog.Constraint) (key foreignKey, err error) {
	key.constraint = c
	key.child, err = t.historyOfClone(ctx, c.Table)
	if err != nil {
		return key, err
	}
	key.parent, err = t.historyOfClone(ctx, c.Parent)
	if key.child != nil {
		key.columns = key.child.numbers(c.Columns)
	}
	if key.parent != nil {
		key.referenced = key.parent.numbers(c.Referenced)
	}
	return key, err
}

// signature is the same for two keys that accept the same rows.
func (k foreignKey) signature() string {
	return fmt.Sprint(k.constraint.Table, k.columns, k.constraint.Parent, k.referenced, k.constraint.MatchFull)
}

// keyChanges are the valid foreign keys that a transaction has added, and those that it has dropped: their tables by their signatures.
type keyChanges struct{ added, dropped map[string]*history }

// noteKeys notes the valid foreign keys that one definition has and another lacks.
func (t *tables) noteKeys(ctx context.Context, in, notIn catalog.Definition, signatures map[string]*history) error {
	for _, c := range in.Constraints {
		if !c.IsForeignKey() || !c.Valid || hasConstraint(notIn, c) {
			continue
		}
		key, err := t.foreignKey(ctx, c)
		if err != nil {
			return err
		}
		signatures[key.signature()] = key.child
	}
	return nil
}

// hasConstraint reports whether a table has a constraint, as valid as that. A change of type makes it again under another oid.
func hasConstraint(d catalog.Definition, c catalog.Constraint) bool {
	return slices.ContainsFunc(d.Constraints, func(other catalog.Constraint) bool {
		remade := other.Table == c.Table && other.Name == c.Name && other.Definition == c.Definition
		return other.Valid == c.Valid && (other.OID == c.OID || remade)
	})
}

// destroys reports whether a key, once it is enforced, deletes rows or overwrites values with others than the parent's.
func destroys(c catalog.Constraint) (bool, error) {
	parsed, err := syntax.Parse("ALTER TABLE t ADD " + c.Bare())
	if err != nil {
		return false, fmt.Errorf("cannot read the server's definition of constraint %s: line %w", c.Name, err)
	}
	key := parsed[0].Constraints()[0]
	const cascade, setNull, setDefault = "c", "n", "d"
	return slices.Contains([]string{cascade, setNull, setDefault}, key.FkDelAction) || slices.Contains([]string{setNull, setDefault}, key.FkUpdAction), nil
}

// proof is what it takes to know, before the commit, that a table's rows meet a constraint.
type proof int

const (
	known proof = iota
	byOneRow
	byEveryRow
)

func (t *tables) proofOf(key foreignKey) proof {
	c, child, parent := key.constraint, key.child, key.parent
	someEmpty := slices.ContainsFunc(c.Columns, func(name string) bool { return child.are([]string{name}, empty) })
	kept := child.are(c.Columns, intact, cast)
	parentKept := parent != nil && !parent.deleted && parent.are(c.Referenced, intact, cast)
	switch signature := key.signature(); {
	case someEmpty && !c.MatchFull:
		return known
	case child.are(c.Columns, uniform, empty):
		return byOneRow
	case kept && t.keys.added[signature] == nil, kept && parentKept && t.keys.dropped[signature] != nil:
		return known
	}
	return byEveryRow
}

// checkParentReadable refuses a key whose parent gets rows from the script, which no query before the commit would find.
func (t *tables) checkParentReadable(k foreignKey, st syntax.Statement) error {
	if k.parent != nil && !k.parent.inserted {
		return nil
	}
	refusal := notOnline(st, "foreign key %s must be checked against rows that this transaction inserts", k.constraint.Name)
	refusal.WayOut = "make and fill the table that it refers to in an earlier file"
	refusal.MayPass = k.parent == nil && !slices.ContainsFunc(t.created, func(name string) bool { return syntax.Mentions(k.constraint.ParentName, name) })
	return refusal
}

// side is one table of a foreign key, as a query can name it.
type side struct {
	table   string
	columns []string
}

// orphanCondition holds for a row c that a key refuses.
func orphanCondition(c catalog.Constraint, child []string, parent side) string {
	var given, equal []string
	for i, column := range child {
		given = append(given, "c."+postgres.Ident(column)+" IS NOT NULL")
		equal = append(equal, fmt.Sprintf("p.%s %s c.%s", postgres.Ident(parent.columns[i]), c.Operators[i], postgres.Ident(column)))
	}
	joiner := " AND "
	if c.MatchFull {
		joiner = " OR "
	}
	return fmt.Sprintf("(%s) AND NOT EXISTS (SELECT FROM %s p WHERE %s)", strings.Join(given, joiner), parent.table, strings.Join(equal, " AND "))
}

// orphanQuery selects a message for the first row that a key refuses.
func orphanQuery(c catalog.Constraint, child, parent side) string {
	var values []string
	for _, column := range child.columns {
		values = append(values, "c."+postgres.Ident(column))
	}
	return fmt.Sprintf("SELECT %s || ROW(%s)::text FROM %s c WHERE %s LIMIT 1",
		postgres.EscapedLiteral("foreign key "+c.Name+" finds no row for "), strings.Join(values, ", "), child.table,
		orphanCondition(c, child.columns, parent))
}

// oneRowSQL fails if a table's first row breaks a constraint. That decides it if all rows are alike. Live turns the clones' names into the tables'.
func oneRowSQL(c catalog.Constraint, live func(string) string) string {
	broken, code := "NOT ("+c.Condition+")", "check_violation"
	if c.IsForeignKey() {
		broken = orphanCondition(c, c.Columns, side{table: live(c.ParentName), columns: c.Referenced})
		code = "foreign_key_violation"
	}
	return "DO " + postgres.EscapedLiteral(fmt.Sprintf(
		"#variable_conflict use_column\nBEGIN IF EXISTS (SELECT FROM (SELECT * FROM %s LIMIT 1) c WHERE %s) THEN RAISE %s USING MESSAGE = %s; END IF; END",
		live(c.TableName), broken, code, postgres.EscapedLiteral("constraint "+c.Name+" is violated by the value that the existing rows get")))
}
