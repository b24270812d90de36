package plan

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/syntax"
)

//go:embed sql/index.sql
var indexSQL string

// Concurrent is the recipe for a statement's indexes and constraints, which are made beside the writers
// under temporary names. It is stored in the journal.
type Concurrent struct {
	Table       string       `json:"table"` // quoted
	Indexes     []Index      `json:"indexes,omitempty"`
	Constraints []Constraint `json:"constraints,omitempty"`
	// Finish are the brief statements that then give the plain statement's result.
	Finish []string `json:"finish"`
}

// Index is an index that is built concurrently.
type Index struct {
	Name  string `json:"name"`  // the temporary one, quoted and with its schema
	Final string `json:"final"` // for messages
	Make  string `json:"make"`
}

// Constraint is a constraint that is added as NOT VALID.
type Constraint struct {
	Name       string `json:"name"`  // the temporary one
	Final      string `json:"final"` // for messages
	Definition string `json:"definition"`
	// Validate is false if the statement itself says NOT VALID.
	Validate bool `json:"validate"`
}

// concurrentClauses are those that a statement with a Concurrent may have.
var concurrentClauses = []pg.AlterTableType{
	pg.AlterTableType_AT_AddConstraint, pg.AlterTableType_AT_DropConstraint, pg.AlterTableType_AT_SetNotNull,
	pg.AlterTableType_AT_DropNotNull, pg.AlterTableType_AT_ColumnDefault,
}

// hasConcurrentForm reports whether the server can make all that an ALTER TABLE adds beside the writers.
func hasConcurrentForm(st syntax.Statement, partitioned bool, serverVersion int) bool {
	if !st.Only(concurrentClauses...) || !st.Altered().Inh {
		return false
	}
	for _, c := range st.Constraints() {
		indexed := c.Contype == pg.ConstrType_CONSTR_PRIMARY || c.Contype == pg.ConstrType_CONSTR_UNIQUE
		switch {
		case c.Contype == pg.ConstrType_CONSTR_EXCLUSION,
			indexed && (partitioned || c.Deferrable),
			c.Pktable != nil && partitioned && serverVersion < 180000:
			return false
		}
	}
	return true
}

// concurrentDesigner puts a Concurrent together from what a statement has added to its clone.
type concurrentDesigner struct {
	rehearsal *rehearsal.Rehearsal
	statement syntax.Statement
	prefix    string // of the temporary names
	recipe    Concurrent
}

// designConcurrent returns the recipe for a statement that has just been rehearsed, or nil if it has none.
func (p *Planner) designConcurrent(ctx context.Context, result *rehearsal.Result, scriptDigest string) (*Concurrent, error) {
	st, before := result.Statement, result.Before
	isIndex := st.Node.GetIndexStmt() != nil
	partitioned := result.Table.Root().Kind == "p"
	if !isIndex && !hasConcurrentForm(st, partitioned, p.serverVersion) {
		return nil, nil
	}
	after, err := p.Rehearsal.Clones.Definition(ctx, result.Table)
	if err != nil {
		return nil, err
	}
	d := &concurrentDesigner{rehearsal: p.Rehearsal, statement: st, prefix: "instep_" + scriptDigest[:12] + "_"}
	d.recipe.Table = result.Table.Root().Live()
	if !isIndex {
		d.recipe.Finish, err = withoutNewConstraints(st)
		if err != nil {
			return nil, err
		}
	}
	dropProofs := d.proveNotNull(before, after)
	for _, it := range slices.Concat(after.Added(before, catalog.Check), after.Added(before, catalog.ForeignKey)) {
		if err := d.addConstraint(ctx, it); err != nil {
			return nil, err
		}
		if it.Kind == catalog.ForeignKey && partitioned {
			return nil, nil // its partitions' constraints would keep the temporary name
		}
	}
	for _, it := range after.Added(before, catalog.Index) {
		if err := d.addIndex(ctx, it); err != nil {
			return nil, err
		}
	}
	d.recipe.Finish = append(d.recipe.Finish, dropProofs...)
	if isIndex && partitioned {
		d.recipe.Finish = append(d.recipe.Finish, st.SQL) // it takes over the partitions' indexes
	}
	return &d.recipe, nil
}

// withoutNewConstraints is an ALTER TABLE less the constraints that are made beforehand, if anything is left of it.
func withoutNewConstraints(st syntax.Statement) ([]string, error) {
	rest := slices.DeleteFunc(st.Commands(), func(c *pg.AlterTableCmd) bool {
		return c.Subtype == pg.AlterTableType_AT_AddConstraint && c.Def.GetConstraint().Indexname == ""
	})
	if len(rest) == 0 {
		return nil, nil
	}
	sql, err := st.Alter(rest...)
	return []string{sql}, err
}

// nextName is the temporary name of the next index or constraint that is added to the recipe.
func (d *concurrentDesigner) nextName() string {
	return fmt.Sprint(d.prefix, len(d.recipe.Indexes)+len(d.recipe.Constraints)+1)
}

// proveNotNull adds a check for each column that becomes NOT NULL, which spares SET NOT NULL its scan.
// It returns the statements that drop them again.
func (d *concurrentDesigner) proveNotNull(before, after catalog.Definition) (drops []string) {
	for _, now := range after.Columns {
		if was, _ := before.Column(now.Number); !now.NotNull || was.NotNull {
			continue
		}
		proof := Constraint{
			Name:       d.nextName(),
			Final:      "NOT NULL of " + now.Name,
			Definition: "CHECK (" + postgres.Ident(now.Name) + " IS DISTINCT FROM NULL)",
			Validate:   true,
		}
		d.recipe.Constraints = append(d.recipe.Constraints, proof)
		drops = append(drops, "ALTER TABLE "+d.recipe.Table+" DROP CONSTRAINT "+proof.Name)
	}
	return drops
}

func (d *concurrentDesigner) addConstraint(ctx context.Context, it catalog.Item) error {
	conn := d.rehearsal.Conn
	var definition string
	err := catalog.Qualified(ctx, conn, func() error {
		return conn.QueryRow(ctx, "SELECT pg_get_constraintdef($1::int8::oid)", it.OID).Scan(&definition)
	})
	if err != nil {
		return err
	}
	definition = strings.TrimSuffix(d.rehearsal.Clones.WithLiveNames(definition), " NOT VALID")
	name := d.nextName()
	d.recipe.Constraints = append(d.recipe.Constraints, Constraint{Name: name, Final: it.Name, Definition: definition, Validate: it.Valid})
	d.recipe.Finish = append(d.recipe.Finish, "ALTER TABLE "+d.recipe.Table+" RENAME CONSTRAINT "+name+" TO "+postgres.Ident(it.Name))
	return nil
}

// addIndex adds an index, unless it is partitioned: that one has no rows of its own.
func (d *concurrentDesigner) addIndex(ctx context.Context, it catalog.Item) error {
	conn, clones := d.rehearsal.Conn, d.rehearsal.Clones
	var definition, workSchema, tablespace, constraintKind string
	var partitioned bool
	err := catalog.Qualified(ctx, conn, func() error {
		return conn.QueryRow(ctx, indexSQL, it.OID).Scan(&definition, &workSchema, &tablespace, &partitioned, &constraintKind)
	})
	if err != nil || partitioned {
		return err
	}
	parsed, err := syntax.Parse(clones.WithLiveNames(definition))
	if err != nil {
		return fmt.Errorf("cannot read the server's definition of index %s: line %w", it.Name, err)
	}
	name := d.nextName()
	index := parsed[0].Node.GetIndexStmt()
	index.Idxname = name
	index.Concurrent = true
	index.TableSpace = tablespace
	create, err := syntax.Deparse(parsed[0].Node)
	if err != nil {
		return err
	}
	schema := clones.LiveSchema(workSchema)
	final, err := d.freeName(ctx, schema, index.Relation.Relname, it.Name)
	if err != nil {
		return err
	}
	finish := "ALTER INDEX " + postgres.Ident(schema, name) + " RENAME TO " + postgres.Ident(final)
	if constraintKind != "" {
		finish = "ALTER TABLE " + d.recipe.Table + " ADD CONSTRAINT " + postgres.Ident(final) + " " + constraintKind + " USING INDEX " + name
	}
	d.recipe.Indexes = append(d.recipe.Indexes, Index{Name: postgres.Ident(schema, name), Final: final, Make: create})
	d.recipe.Finish = append(d.recipe.Finish, finish)
	return nil
}

// freeName returns the name that an index gets among all the relations of its schema. Its clone has
// been named among those of its table alone.
func (d *concurrentDesigner) freeName(ctx context.Context, schema, table, name string) (string, error) {
	const takenSQL = `SELECT to_regclass($1) IS NOT NULL AND NOT EXISTS (SELECT FROM pg_catalog.pg_index
		WHERE indexrelid = to_regclass($1) AND indrelid = to_regclass($2) AND indisvalid)`
	written := d.statement.Node.GetIndexStmt().GetIdxname() == name ||
		slices.ContainsFunc(d.statement.Constraints(), func(c *pg.Constraint) bool { return c.Conname == name })
	candidate := name
	for n := 1; ; n++ {
		var taken bool
		err := d.rehearsal.Conn.QueryRow(ctx, takenSQL, postgres.Ident(schema, candidate), postgres.Ident(schema, table)).Scan(&taken)
		if err != nil || !taken {
			return candidate, err
		}
		if written {
			err := fmt.Errorf("the server refuses this: relation %s already exists; if it is an invalid index, drop it",
				postgres.Ident(schema, name))
			return "", rehearsal.Refusal{Err: err}
		}
		candidate = fmt.Sprint(name, n)
	}
}
