package subscribers

import (
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"instep/internal/postgres"
)

// alterTable classifies the clauses of an ALTER TABLE on a replicated table, and applies each to the catalog's table.
type alterTable struct {
	stmt  *statement
	table *table
	// sourceClauses are those that the source will run, once one of them has been rewritten.
	sourceClauses []*pg.AlterTableCmd
}

// clausePasses are the clauses that the server runs ahead of all others, from its last pass to its first.
var clausePasses = []pg.AlterTableType{
	pg.AlterTableType_AT_AddColumn,
	pg.AlterTableType_AT_AlterColumnType,
	pg.AlterTableType_AT_DropColumn,
	pg.AlterTableType_AT_DropConstraint,
}

// classifyAlterTable takes the clauses in the order in which the server runs them: drops, types, new columns, the rest.
func classifyAlterTable(ctx context.Context, s *statement) error {
	t, err := s.catalog.find(ctx, s.parsed.Altered())
	switch {
	case err != nil:
		return err
	case t == nil: // a view, a sequence or an index
		return s.forward(ctx, anyTime, s.parsed)
	case !t.replicated() && s.parsed.Has(pg.AlterTableType_AT_SetLogged):
		return s.catalog.checkArrival(ctx, t, t.name.Schema, true)
	case !t.replicated():
		return nil
	}
	clauses := s.parsed.Commands()
	slices.SortStableFunc(clauses, func(a, b *pg.AlterTableCmd) int {
		return slices.Index(clausePasses, b.Subtype) - slices.Index(clausePasses, a.Subtype)
	})
	a := &alterTable{stmt: s, table: t}
	for _, c := range clauses {
		if err := a.classify(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

func (a *alterTable) classify(ctx context.Context, c *pg.AlterTableCmd) error {
	when := anyTime
	switch c.Subtype {
	case pg.AlterTableType_AT_AddColumn:
		return a.addColumn(ctx, c)
	case pg.AlterTableType_AT_AlterColumnType:
		return a.retype(ctx, c)
	case pg.AlterTableType_AT_DropColumn:
		return a.dropColumn(ctx, c)
	case pg.AlterTableType_AT_DropConstraint:
		return a.dropConstraint(ctx, c)
	case pg.AlterTableType_AT_DropNotNull:
		a.dropNotNull(c.Name)
		return nil
	case pg.AlterTableType_AT_AddConstraint:
		return a.addConstraint(ctx, c)
	case pg.AlterTableType_AT_ReplicaIdentity:
		return a.setReplicaIdentity(ctx, c)
	case pg.AlterTableType_AT_AttachPartition:
		return a.attach(ctx, c)
	case pg.AlterTableType_AT_DetachPartition:
		return a.detach(ctx, c)
	case pg.AlterTableType_AT_SetUnLogged:
		return fmt.Errorf("%s is replicated, and its subscribers would silently stop getting its changes\n"+
			"  take it out of its publication or set first", a.table.name)
	case pg.AlterTableType_AT_SetTableSpace, pg.AlterTableType_AT_ForceRowSecurity, pg.AlterTableType_AT_DetachPartitionFinalize,
		pg.AlterTableType_AT_EnableAlwaysTrig, pg.AlterTableType_AT_EnableReplicaTrig,
		pg.AlterTableType_AT_EnableAlwaysRule, pg.AlterTableType_AT_EnableReplicaRule,
		pg.AlterTableType_AT_EnableTrigAll, pg.AlterTableType_AT_EnableTrigUser,
		pg.AlterTableType_AT_DisableTrigAll, pg.AlterTableType_AT_DisableTrigUser:
		a.stmt.note("a subscriber keeps its own tablespace, forced row security, and triggers and rules that act on replicated rows")
		return nil
	case pg.AlterTableType_AT_DropExpression:
		when = inStream
	// A row that is on its way without a new column must still get the default that it has on the source.
	case pg.AlterTableType_AT_ColumnDefault, pg.AlterTableType_AT_SetNotNull,
		pg.AlterTableType_AT_ValidateConstraint, pg.AlterTableType_AT_SetExpression,
		pg.AlterTableType_AT_AddIdentity, pg.AlterTableType_AT_SetIdentity, pg.AlterTableType_AT_DropIdentity:
		when = afterSource
	}
	_, err := a.send(ctx, when, c)
	return err
}

// send gives a clause to each subscriber that has all that it names.
func (a *alterTable) send(ctx context.Context, when timing, c *pg.AlterTableCmd) (*item, error) {
	needs, err := a.stmt.needsOf(ctx, c)
	if err != nil {
		return nil, err
	}
	needs.tables = append(needs.tables, a.table)
	it := a.stmt.add(when, a.table)
	namesConstraint := c.Subtype == pg.AlterTableType_AT_DropConstraint || c.Subtype == pg.AlterTableType_AT_ValidateConstraint
	if a.table.source.column(c.Name) != nil && !namesConstraint {
		it.subject = c.Name
		needs.columns = append(needs.columns, c.Name)
	}
	for n := range a.table.replicas {
		met, err := a.stmt.meets(ctx, n, needs)
		if err != nil {
			return nil, err
		}
		if met {
			it.on[n] = ddl{clause: c}
		}
	}
	return it, nil
}

// undo takes a change to the table back with a clause, if a condition holds.
func (a *alterTable) undo(clause, condition string) *Undo {
	return &Undo{SQL: "ALTER TABLE " + ident(a.table.name) + " " + clause, If: condition}
}

func (a *alterTable) setReplicaIdentity(ctx context.Context, c *pg.AlterTableCmd) error {
	it, err := a.send(ctx, inStream, c)
	if err != nil {
		return err
	}
	full := c.Def.GetReplicaIdentityStmt().GetIdentityType() == "f"
	it.tolerable = full
	a.table.source.Full = full
	if !full {
		a.table.rekeyed = true
	}
	return nil
}

func (a *alterTable) addConstraint(ctx context.Context, c *pg.AlterTableCmd) error {
	t := a.table
	constraint := c.Def.GetConstraint()
	when := afterSource
	if constraint.Contype == pg.ConstrType_CONSTR_PRIMARY {
		t.rekeyed = true
		if t.source.keyless() {
			when = inStream // the source begins to send updates by this key
		}
	}
	it, err := a.send(ctx, when, c)
	if err != nil || constraint.Pktable == nil {
		return err
	}
	parent, err := a.stmt.catalog.find(ctx, constraint.Pktable)
	if err != nil || parent == nil {
		return err
	}
	for n := range it.on {
		if parent.replicas[n].delivery.Partial {
			a.stmt.note("%s does not get the foreign key, since it has only some rows of %s", n.Name, parent.name)
			delete(it.on, n)
		}
	}
	switch {
	case t.isNew && !parent.isNew: // the parent's key may be yet to come
		it.tables = append(it.tables, parent)
	case parent.isNew && !t.isNew:
		it.parent = parent
	}
	return nil
}

func (a *alterTable) dropConstraint(ctx context.Context, c *pg.AlterTableCmd) error {
	t := a.table
	from := fmt.Sprintf("FROM pg_constraint WHERE conrelid = to_regclass(%s) AND conname = %s",
		postgres.EscapedLiteral(ident(t.name)), postgres.EscapedLiteral(c.Name))
	foreign, err := postgres.Holds(ctx, a.stmt.topology.Source.Pool, "SELECT contype = 'f' "+from)
	if err != nil {
		return err
	}
	when := beforeSource
	if t.isIdentity(c.Name) {
		when = inStream
	}
	it := a.stmt.add(when, t)
	it.tolerable = foreign // applying a stream does not enforce one
	ifExists := proto.CloneOf(c)
	ifExists.MissingOk = true
	for n := range t.replicas {
		definitions, err := postgres.Texts(ctx, n.Pool, "SELECT pg_get_constraintdef(oid) "+from)
		if err != nil {
			return err
		}
		d := ddl{clause: ifExists}
		if len(definitions) > 0 {
			d.undo = a.undo("ADD CONSTRAINT "+postgres.Ident(c.Name)+" "+definitions[0], "NOT EXISTS (SELECT "+from+")")
		}
		it.on[n] = d
	}
	return checkSlonyKey(t, c.Name)
}

func (a *alterTable) dropNotNull(name string) *item {
	it := a.stmt.add(beforeSource, a.table)
	it.subject = name
	for n, r := range a.table.replicas {
		if c := r.shape.column(name); c != nil && c.NotNull {
			c.NotNull = false
			it.on[n] = ddl{
				clause: &pg.AlterTableCmd{Subtype: pg.AlterTableType_AT_DropNotNull, Name: name},
				undo:   a.undo("ALTER "+postgres.Ident(name)+" SET NOT NULL", a.table.hasColumnSQL(name)),
			}
		}
	}
	return it
}

func (a *alterTable) dropColumn(ctx context.Context, c *pg.AlterTableCmd) error {
	t := a.table
	if t.source.column(c.Name) == nil {
		return nil
	}
	if len(t.slony) > 0 && slices.Contains(t.source.Key, c.Name) {
		return checkSlonyKey(t, t.slony[0].Key)
	}
	constrained := t.anywhere(func(s *shape) bool { return s.column(c.Name) != nil && s.column(c.Name).Constrained })
	when := inStream
	if !t.needsSameColumns() && !constrained {
		when = afterSource
		loosen := a.dropNotNull(c.Name) // rows arrive without the column meanwhile
		loosen.preliminary = true
		loosen.tolerable = !t.source.column(c.Name).NotNull
	}
	if _, err := a.send(ctx, when, c); err != nil {
		return err
	}
	for _, s := range t.shapes() {
		s.Columns = slices.DeleteFunc(s.Columns, func(other column) bool { return other.Name == c.Name })
	}
	return nil
}
