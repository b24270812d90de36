package subscribers

import (
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// alterTable takes the clauses in the order in which the server runs them: drops, types, new columns, the rest.
func (o *Orderer) alterTable(ctx context.Context, st syntax.Statement) error {
	t, err := o.find(ctx, st.Altered())
	switch {
	case err != nil:
		return err
	case t == nil: // a view, a sequence or an index
		return o.forward(ctx, whenever, st)
	case len(t.replicas) == 0 && t.exposure == "":
		if st.Has(pg.AlterTableType_AT_SetLogged) {
			return o.checkArrival(ctx, t, t.Schema, true)
		}
		return nil
	}
	early := []pg.AlterTableType{pg.AlterTableType_AT_AddColumn, pg.AlterTableType_AT_AlterColumnType, pg.AlterTableType_AT_DropColumn, pg.AlterTableType_AT_DropConstraint}
	clauses := st.Commands()
	slices.SortStableFunc(clauses, func(a, b *pg.AlterTableCmd) int {
		return slices.Index(early, b.Subtype) - slices.Index(early, a.Subtype)
	})
	for _, c := range clauses {
		if err := o.clause(ctx, t, c); err != nil {
			return err
		}
	}
	return nil
}

func (o *Orderer) clause(ctx context.Context, t *table, c *pg.AlterTableCmd) error {
	class := whenever
	switch c.Subtype {
	case pg.AlterTableType_AT_AddColumn:
		return o.addColumn(ctx, t, c)
	case pg.AlterTableType_AT_AlterColumnType:
		return o.retype(ctx, t, c)
	case pg.AlterTableType_AT_DropColumn:
		return o.dropColumn(ctx, t, c)
	case pg.AlterTableType_AT_DropConstraint:
		return o.dropConstraint(ctx, t, c)
	case pg.AlterTableType_AT_DropNotNull:
		o.dropNotNull(t, c.Name)
		return nil
	case pg.AlterTableType_AT_AddConstraint:
		return o.addConstraint(ctx, t, c)
	case pg.AlterTableType_AT_ReplicaIdentity, pg.AlterTableType_AT_DropExpression:
		class = at
	// A row that is on its way without a new column must still get the default that it has on the source.
	case pg.AlterTableType_AT_ColumnDefault, pg.AlterTableType_AT_SetNotNull, pg.AlterTableType_AT_ValidateConstraint, pg.AlterTableType_AT_SetExpression,
		pg.AlterTableType_AT_AddIdentity, pg.AlterTableType_AT_SetIdentity, pg.AlterTableType_AT_DropIdentity:
		class = after
	case pg.AlterTableType_AT_DetachPartition:
		return o.detach(ctx, t, c)
	case pg.AlterTableType_AT_AttachPartition, pg.AlterTableType_AT_SetUnLogged:
		return o.refuseClause(ctx, t, c)
	case pg.AlterTableType_AT_SetTableSpace, pg.AlterTableType_AT_ForceRowSecurity, pg.AlterTableType_AT_EnableAlwaysTrig, pg.AlterTableType_AT_EnableReplicaTrig,
		pg.AlterTableType_AT_EnableAlwaysRule, pg.AlterTableType_AT_EnableReplicaRule, pg.AlterTableType_AT_EnableTrigAll, pg.AlterTableType_AT_EnableTrigUser,
		pg.AlterTableType_AT_DisableTrigAll, pg.AlterTableType_AT_DisableTrigUser, pg.AlterTableType_AT_DetachPartitionFinalize:
		o.note("a subscriber keeps its own tablespace, forced row security, and triggers and rules that act on replicated rows")
		return nil
	}
	it, err := o.send(ctx, class, t, c)
	it.tolerable = c.Def.GetReplicaIdentityStmt().GetIdentityType() == "f"
	if c.Subtype == pg.AlterTableType_AT_ReplicaIdentity {
		t.Full, t.rekeyed = it.tolerable, t.rekeyed || !it.tolerable
	}
	return err
}

// send gives a clause to each subscriber that has all that it names.
func (o *Orderer) send(ctx context.Context, class class, t *table, c *pg.AlterTableCmd) (*item, error) {
	needs, err := o.needsOf(ctx, c)
	needs.tables = append(needs.tables, t)
	it := o.add(class, t)
	if t.column(c.Name) != nil && c.Subtype != pg.AlterTableType_AT_DropConstraint && c.Subtype != pg.AlterTableType_AT_ValidateConstraint {
		it.subject, needs.columns = c.Name, append(needs.columns, c.Name)
	}
	for n := range t.replicas {
		if err != nil {
			break
		}
		var met bool
		met, err = o.meets(ctx, n, needs)
		if met {
			it.on[n] = piece{clause: c}
		}
	}
	return it, err
}

// refuseClause refuses what moves rows in or out of a table without a trace in the stream.
func (o *Orderer) refuseClause(ctx context.Context, t *table, c *pg.AlterTableCmd) error {
	if c.Subtype == pg.AlterTableType_AT_SetUnLogged {
		return fmt.Errorf("%s is replicated, and its subscribers would silently stop getting its changes\n  take it out of its publication or set first", t.Name)
	}
	partition, err := o.find(ctx, c.Def.GetPartitionCmd().Name)
	if err != nil || partition == nil || !partition.fresh || len(o.writes) > 0 || len(partition.replicas) < len(t.replicas) {
		return fmt.Errorf("%s is replicated, and the rows that a partition brings with it are not sent to its subscribers\n  use CREATE TABLE ... PARTITION OF, and insert the rows", t.Name)
	}
	_, err = o.send(ctx, before, t, c)
	return err
}

func (o *Orderer) addConstraint(ctx context.Context, t *table, c *pg.AlterTableCmd) error {
	constraint, class := c.Def.GetConstraint(), after
	if constraint.Contype == pg.ConstrType_CONSTR_PRIMARY && t.keyless() {
		class = at // the source begins to send updates by this key
	}
	t.rekeyed = t.rekeyed || constraint.Contype == pg.ConstrType_CONSTR_PRIMARY
	it, err := o.send(ctx, class, t, c)
	if err != nil || constraint.Pktable == nil {
		return err
	}
	parent, err := o.find(ctx, constraint.Pktable)
	for n := range it.on {
		if parent != nil && parent.replicas[n].Partial {
			o.note("%s does not get the foreign key, since it has only some rows of %s", n.Name, parent.Name)
			delete(it.on, n)
		}
	}
	if parent != nil && !parent.fresh && t.fresh { // the parent's key may be yet to come
		it.tables = append(it.tables, parent)
	} else if parent != nil && parent.fresh && !t.fresh {
		it.parent = parent
	}
	return err
}

func (o *Orderer) dropConstraint(ctx context.Context, t *table, c *pg.AlterTableCmd) error {
	lenient := proto.CloneOf(c)
	lenient.MissingOk = true
	const constraintSQL = "FROM pg_constraint WHERE conrelid = to_regclass(%s) AND conname = %s"
	from := fmt.Sprintf(constraintSQL, postgres.EscapedLiteral(ident(t.Name)), postgres.EscapedLiteral(c.Name))
	foreign, err := postgres.Holds(ctx, o.fleet.Source.Pool, "SELECT contype = 'f' "+from)
	if err != nil {
		return err
	}
	class := before
	if t.anywhere(func(s *shape) bool { return s.Identity == c.Name }) {
		class = at
	}
	it := o.add(class, t)
	it.tolerable = foreign // applying a stream does not enforce one
	for n := range t.replicas {
		p := piece{clause: lenient}
		definitions, err := postgres.Texts(ctx, n.Pool, "SELECT pg_get_constraintdef(oid) "+from)
		if err != nil {
			return err
		}
		for _, definition := range definitions {
			p.undo = &Undo{"ALTER TABLE " + ident(t.Name) + " ADD CONSTRAINT " + postgres.Ident(c.Name) + " " + definition, "NOT EXISTS (SELECT " + from + ")"}
		}
		it.on[n] = p
	}
	return checkSlonyKey(t, c.Name)
}

func (o *Orderer) dropNotNull(t *table, name string) *item {
	it := o.add(before, t)
	it.subject = name
	for n, r := range t.replicas {
		if c := r.column(name); c != nil && c.NotNull {
			c.NotNull = false
			it.on[n] = piece{clause: &pg.AlterTableCmd{Subtype: pg.AlterTableType_AT_DropNotNull, Name: name},
				undo: &Undo{"ALTER TABLE " + ident(t.Name) + " ALTER " + postgres.Ident(name) + " SET NOT NULL", columnExists(t, name)}}
		}
	}
	return it
}

func columnExists(t *table, name string) string {
	return fmt.Sprintf("EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass(%s) AND attname = %s)", postgres.EscapedLiteral(ident(t.Name)), postgres.EscapedLiteral(name))
}

func (o *Orderer) dropColumn(ctx context.Context, t *table, c *pg.AlterTableCmd) error {
	if t.column(c.Name) == nil {
		return nil
	}
	class := after
	if t.exact() || t.anywhere(func(s *shape) bool { return s.column(c.Name) != nil && s.column(c.Name).Bound }) {
		class = at
	}
	if len(t.slony) > 0 && slices.Contains(t.Key, c.Name) {
		return checkSlonyKey(t, t.slony[0].Key)
	}
	if class == after {
		loosen := o.dropNotNull(t, c.Name)
		loosen.preliminary, loosen.tolerable = true, !t.column(c.Name).NotNull
	}
	_, err := o.send(ctx, class, t, c)
	for _, s := range t.shapes() {
		s.Columns = slices.DeleteFunc(s.Columns, func(other column) bool { return other.Name == c.Name })
	}
	return err
}
