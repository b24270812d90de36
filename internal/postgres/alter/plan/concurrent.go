package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/syntax"
)

// Concurrent is the recipe for a statement's indexes and constraints, which are made beside the writers
// under temporary names. It is stored in the journal.
type Concurrent struct {
	Table       string       `json:"table"`           // quoted
	Shown       string       `json:"shown,omitempty"` // its name for messages, since format 3
	Indexes     []Index      `json:"indexes,omitempty"`
	Constraints []Constraint `json:"constraints,omitempty"`
	// Finish are the brief statements that give them their names, unless Work.Instead has those.
	Finish []string `json:"finish,omitempty"`
}

// Index is an index that is built concurrently.
type Index struct {
	Name   string `json:"name"`  // the temporary one, quoted and with its schema
	Final  string `json:"final"` // for messages
	Make   string `json:"make"`
	Unique bool   `json:"unique,omitempty"`
}

// Constraint is a constraint that is added as NOT VALID.
type Constraint struct {
	Name       string `json:"name"`  // the temporary one
	Final      string `json:"final"` // for messages
	Definition string `json:"definition"`
	Validate   bool   `json:"validate"`
}

const notNullOf = "NOT NULL of "

// ProvesNotNull reports whether the constraint is a check that stands in for SET NOT NULL.
func (c Constraint) ProvesNotNull() bool { return strings.HasPrefix(c.Final, notNullOf) }

// statementRecipe is how one slow statement is carried out without a shadow.
type statementRecipe struct {
	// ahead is made before the commit, and later, if it is not nil, after it.
	ahead, later *Concurrent
	// instead is run in the statement's place. With validates it adds a constraint NOT VALID.
	instead   []string
	validates bool
	// orphans are the foreign keys among those that a query must check first.
	orphans []foreignKey
	// reindex is the concurrent form of a REINDEX.
	reindex string
}

// concurrentClauses are those that a statement with a statementRecipe may have.
var concurrentClauses = []pg.AlterTableType{
	pg.AlterTableType_AT_AddConstraint, pg.AlterTableType_AT_DropConstraint, pg.AlterTableType_AT_ValidateConstraint,
	pg.AlterTableType_AT_SetNotNull, pg.AlterTableType_AT_DropNotNull, pg.AlterTableType_AT_ColumnDefault,
	pg.AlterTableType_AT_AddColumn, pg.AlterTableType_AT_DropColumn,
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

// concurrentDesigner finds a way without a shadow for each slow statement of a transaction.
type concurrentDesigner struct {
	rehearsal     *rehearsal.Rehearsal
	tables        *tables
	written       parse.Transaction
	serverVersion int
	// shadows are the tables that get one, once those are known.
	shadows []uint32
	// earlier are the statements so far.
	earlier []*finding
}

// draft is a statementRecipe that is being put together from what a statement has added to its clone.
type draft struct {
	designer *concurrentDesigner
	finding  *finding
	history  *history
	recipe   statementRecipe
	// table is the quoted name that the table has at the statement.
	table string
	names int // counts the temporary ones
}

// design gives a slow statement a recipe, or notes the shadows that it needs, or its refusal.
func (c *concurrentDesigner) design(ctx context.Context, f *finding, h *history, needsShadow bool) error {
	result := f.result
	d := &draft{designer: c, finding: f, history: h, table: c.rehearsal.Clones.WithLiveNames(cloneName(result.After))}
	d.recipe.ahead = &Concurrent{Table: result.Table.Root().Live(), Shown: result.Table.Root().String()}
	isIndex := f.statement.Node.GetIndexStmt() != nil
	if needsShadow && (!isIndex || f.statement.Node.GetIndexStmt().Unique) || !isIndex && !hasConcurrentForm(f.statement, d.isPartitioned(), c.serverVersion) {
		d.needShadow(h)
	}
	if isCopiedIn(c.written.Statements[:f.place], h) { // the copy would get what is made ahead
		d.needShadow(h)
	}
	if err := c.checkCalls(ctx, f); err != nil {
		return err
	}
	if err := d.addRest(); err != nil {
		return err
	}
	dropProofs := d.proveNotNull()
	for _, constraint := range result.After.Constraints {
		same := func(was catalog.Constraint) bool { return was.OID == constraint.OID && was.Valid == constraint.Valid }
		if slices.ContainsFunc(result.Before.Constraints, same) || !result.After.Has(constraint.Table) {
			continue
		}
		if err := d.addConstraint(ctx, constraint); err != nil {
			return err
		}
	}
	if err := d.addIndexes(ctx); err != nil {
		return err
	}
	d.recipe.instead = append(d.recipe.instead, dropProofs...)
	if slices.Contains(f.needs, h.root()) {
		return nil
	}
	f.recipe = &d.recipe
	if f.refusal == nil {
		f.refusal = c.tables.checkFollowed(f.statement, h)
	}
	return nil
}

// checkCalls refuses to prepare a statement whose functions may give other values in the commit.
func (c *concurrentDesigner) checkCalls(ctx context.Context, f *finding) error {
	calls, err := c.rehearsal.Calls(ctx, f.statement.Node)
	if err != nil {
		return err
	}
	for _, earlier := range c.earlier {
		replaces := func(o rehearsal.Object) bool {
			return o.Kind == rehearsal.UnpreparedFunction && slices.Contains(calls.Names, o.Name.Relname)
		}
		if slices.ContainsFunc(earlier.objects, replaces) || calls.UsesRows != "" && earlier.statement.Kind() == syntax.Data {
			f.refusal = earlierFile(earlier.statement)
		}
	}
	return nil
}

// isCopiedIn reports whether one of some statements makes a table LIKE this one.
func isCopiedIn(statements []syntax.Statement, h *history) bool {
	for _, st := range statements {
		for _, element := range st.Node.GetCreateStmt().GetTableElts() {
			name := element.GetTableLikeClause().GetRelation().GetRelname()
			if name == h.live.Root().Name || name == h.now.Tree.Root().Name {
				return true
			}
		}
	}
	return false
}

// cloneName is the quoted name of a clone, in a form that Clones.WithLiveNames takes.
func cloneName(clone catalog.Definition) string {
	return clone.Tree.Root().Schema + "." + postgres.Ident(clone.Tree.Root().Name)
}

func (d *draft) isPartitioned() bool { return d.finding.result.Table.Root().Kind == "p" }

func (d *draft) needShadow(h *history) { d.finding.needs = append(d.finding.needs, h.root()) }

// nextName is the temporary name of the next index or constraint.
func (d *draft) nextName() string {
	d.names++
	return fmt.Sprintf("instep_%s_%d_%d", d.designer.written.ScriptDigest[:12], d.finding.place, d.names)
}

// usesObjects reports whether a definition needs a type or a function as the transaction leaves it.
func (d *draft) usesObjects(definition string) bool {
	isUsed := func(o rehearsal.Object) bool {
		return o.Kind != rehearsal.NewExtension && o.Kind != rehearsal.NewSchema && o.UsedBy(definition)
	}
	return slices.ContainsFunc(d.designer.earlier, func(f *finding) bool { return slices.ContainsFunc(f.objects, isUsed) })
}

func (d *draft) alter(clause string) {
	d.recipe.instead = append(d.recipe.instead, "ALTER TABLE "+d.table+" "+clause)
}

// addRest begins the recipe with the ALTER TABLE less its new constraints, if anything is left of it.
// A constraint that it validates is dropped, and made again like a new one.
func (d *draft) addRest() error {
	st := d.finding.statement
	var rest []*pg.AlterTableCmd
	for _, c := range st.Commands() {
		c = proto.CloneOf(c)
		switch c.Subtype {
		case pg.AlterTableType_AT_AddConstraint:
			if c.Def.GetConstraint().Indexname == "" {
				continue
			}
		case pg.AlterTableType_AT_ValidateConstraint:
			wasInvalid := func(was catalog.Constraint) bool { return was.Name == c.Name && !was.Valid }
			if !slices.ContainsFunc(d.finding.result.Before.Constraints, wasInvalid) {
				continue
			}
			c = &pg.AlterTableCmd{Subtype: pg.AlterTableType_AT_DropConstraint, Name: c.Name, Behavior: pg.DropBehavior_DROP_RESTRICT}
		case pg.AlterTableType_AT_AddColumn:
			column := c.Def.GetColumnDef()
			column.Constraints = syntax.WithoutConstraints(column.Constraints, func(k *pg.Constraint) bool {
				return k.Contype == pg.ConstrType_CONSTR_CHECK || k.Contype == pg.ConstrType_CONSTR_FOREIGN
			})
		}
		rest = append(rest, c)
	}
	if len(rest) == 0 {
		return nil
	}
	sql, err := st.Alter(rest...)
	d.recipe.instead = []string{sql}
	return err
}

// proveNotNull adds a check for each column that becomes NOT NULL, which spares SET NOT NULL its scan.
// It returns the statements that drop them again.
func (d *draft) proveNotNull() (drops []string) {
	result := d.finding.result
	for _, now := range result.After.Columns {
		was, existed := result.Before.Column(now.Number)
		bornSo := !existed && now.Default != "" && syntax.ConstraintOf(addition(result.Statement, now.Name), pg.ConstrType_CONSTR_NOTNULL) != nil
		if !now.NotNull || was.NotNull || bornSo {
			continue
		}
		if !d.history.asItStands([]string{now.Name}) {
			d.needShadow(d.history)
			continue
		}
		proof := Constraint{
			Name:       d.nextName(),
			Final:      notNullOf + now.Name,
			Definition: "CHECK (" + postgres.Ident(d.history.startName(now.Name)) + " IS DISTINCT FROM NULL)",
			Validate:   true,
		}
		d.recipe.ahead.Constraints = append(d.recipe.ahead.Constraints, proof)
		drops = append(drops, "ALTER TABLE "+d.table+" DROP CONSTRAINT "+proof.Name)
	}
	return drops
}

func (d *draft) addConstraint(ctx context.Context, c catalog.Constraint) (err error) {
	h := d.history
	switch {
	case !c.Valid:
		d.addUnvalidated(c)
	case c.IsForeignKey():
		err = d.addForeignKey(ctx, c)
	case h.asItStands(c.Columns) && !d.usesObjects(c.Definition):
		err = d.addAhead(c, nil)
	case len(c.Columns) > 0 && h.are(c.Columns, uniform, empty) && !d.mayProveNotNull():
		d.addUnvalidated(c)
		d.recipe.instead = append(d.recipe.instead, oneRowSQL(c, d.designer.rehearsal.Clones.WithLiveNames))
	default:
		d.needShadow(h)
	}
	for _, it := range d.finding.result.After.Items { // the comment on one that is made again
		if it.OID == c.OID && it.Unmake == "" && strings.HasPrefix(it.Make, "COMMENT") {
			d.recipe.instead = append(d.recipe.instead, d.designer.rehearsal.Clones.WithLiveNames(it.Make))
		}
	}
	return err
}

// mayProveNotNull reports whether a later SET NOT NULL may count on a check's being valid in the commit.
func (d *draft) mayProveNotNull() bool {
	return slices.ContainsFunc(d.designer.written.Statements[d.finding.place+1:], func(st syntax.Statement) bool {
		return st.Has(pg.AlterTableType_AT_SetNotNull) && st.Altered().Relname == d.finding.statement.Altered().Relname
	})
}

// addUnvalidated adds a constraint NOT VALID in the commit. If it is to be valid, that follows the commit.
func (d *draft) addUnvalidated(c catalog.Constraint) {
	d.alter("ADD CONSTRAINT " + postgres.Ident(c.Name) + " " + d.designer.rehearsal.Clones.WithLiveNames(c.Bare()) + " NOT VALID")
	d.recipe.validates = d.recipe.validates || c.Valid
}

func (d *draft) addForeignKey(ctx context.Context, c catalog.Constraint) error {
	tables := d.designer.tables
	key, err := tables.foreignKey(ctx, c)
	if err != nil {
		return err
	}
	switch tables.proofOf(key) {
	case known:
		d.addUnvalidated(c)
		return nil
	case byOneRow:
		d.addUnvalidated(c)
		d.recipe.instead = append(d.recipe.instead, oneRowSQL(c, d.designer.rehearsal.Clones.WithLiveNames))
		return nil
	}
	if refusal := tables.checkParentReadable(key, d.finding.statement); refusal != nil {
		if d.finding.large {
			d.finding.refusal = refusal
		}
		return nil
	}
	childStands, parentStands := key.child.asItStands(c.Columns), key.parent.asItStands(c.Referenced)
	if !childStands || d.isPartitioned() { // the partitions' constraints would keep a temporary name
		d.needShadow(key.child)
	}
	if !parentStands {
		d.needShadow(key.parent)
	}
	destructive, err := destroys(c) // an abort could not take that back
	if err != nil {
		return err
	}
	if childStands && parentStands && !destructive && !key.parent.indexed && !slices.Contains(d.designer.shadows, key.parent.root()) {
		return d.addAhead(c, key.parent)
	}
	d.addUnvalidated(c)
	d.recipe.orphans = append(d.recipe.orphans, key)
	return nil
}

// addAhead has a constraint validated before the commit, by the names that the live tables have then.
func (d *draft) addAhead(c catalog.Constraint, parent *history) error {
	const add = "ALTER TABLE t ADD "
	parsed, err := syntax.Parse(add + c.Bare())
	if err != nil {
		return fmt.Errorf("cannot read the server's definition of constraint %s: line %w", c.Name, err)
	}
	constraint := parsed[0].Constraints()[0]
	syntax.RenameColumns(constraint, d.history.startName)
	if parent != nil {
		live, _ := d.designer.rehearsal.Clones.Origin(c.Parent)
		constraint.Pktable.Schemaname, constraint.Pktable.Relname = live.Schema, live.Name
		syntax.RenameWords(constraint.PkAttrs, parent.startName)
	}
	sql, err := syntax.Deparse(parsed[0].Node)
	name := d.nextName()
	ahead := Constraint{Name: name, Final: c.Name, Definition: strings.TrimPrefix(sql, add), Validate: true}
	d.recipe.ahead.Constraints = append(d.recipe.ahead.Constraints, ahead)
	d.alter("RENAME CONSTRAINT " + name + " TO " + postgres.Ident(c.Name))
	return err
}
