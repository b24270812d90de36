package subscribers

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

// createTable makes a new table on each subscriber that will get its rows, and has that copy them afterwards.
func (o *Orderer) createTable(ctx context.Context, st syntax.Statement) error {
	relation := st.Created()
	if existing, err := o.find(ctx, relation); err != nil || relation.Relpersistence != "p" || existing != nil && o.sameSchema(ctx, existing, relation) {
		return err
	}
	t := &table{Name: schema.Name{Schema: relation.Schemaname, Table: relation.Relname}, fresh: true, replicas: map[*Node]*replica{}}
	if err := o.stage.QueryRow(ctx, "SELECT coalesce(nullif($1, ''), current_schema(), '')", t.Schema).Scan(&t.Schema); err != nil {
		return err
	}
	var parent *table
	if create := st.Node.GetCreateStmt(); create.GetPartbound() != nil {
		var err error
		parent, err = o.find(ctx, create.InhRelations[0].GetRangeVar())
		if err != nil {
			return err
		}
	}
	for _, c := range syntax.Find[*pg.ColumnDef](st.Node) {
		t.Columns = append(t.Columns, column{Name: c.Colname})
	}
	unasked := map[string]bool{}
	err := o.trace(t, func(n *Node) ([]carriage, error) { return o.destined(ctx, n, t, parent, unasked) }, func(l *Link, r *replica) (bool, error) {
		r.Columns = slices.Clone(t.Columns)
		o.adoption(l)
		for _, publication := range r.Publications {
			if unasked[l.From.Name+" "+publication] {
				o.joining = append(o.joining, joining{l, publication, t})
				o.note("it is added to publication %s on %s, which has every other table of schema %s", publication, l.From.Name, t.Schema)
			}
		}
		return parent == nil || parent.replicas[l.To] != nil && parent.replicas[l.To].Partitioned, nil
	})
	if err != nil {
		return err
	}
	for _, l := range o.fleet.Source.Out {
		if l.slony != nil && (parent == nil || parent.replicas[l.To] != nil) {
			t.replicas[l.To] = &replica{link: l, shape: shape{Columns: slices.Clone(t.Columns)}}
			o.note("Slony-I sends none of its rows until it is added to a set")
		}
	}
	o.named = append(o.named, t)
	if len(t.replicas) == 0 && len(o.fleet.Subscribers) > 0 {
		o.note("no publication will have it, so the subscribers do not get it")
	}
	if st.Node.GetCreateTableAsStmt() != nil {
		o.writes = append(o.writes, o.place)
	}
	it := o.add(before, t)
	it.models, err = o.modelsOf(ctx, st)
	if err != nil {
		return err
	}
	if parent != nil {
		if diverts, err := o.hasDefault(ctx, parent, t); err != nil {
			return err
		} else if diverts {
			it.class = at
		}
	}
	return o.sendTable(ctx, it, t, st)
}

// modelsOf returns the tables that a new one takes its columns from.
func (o *Orderer) modelsOf(ctx context.Context, st syntax.Statement) (models []*table, err error) {
	node := st.Clone().Node
	syntax.DropForeignKeys(node, func(*pg.RangeVar) bool { return true })
	for _, name := range syntax.Find[*pg.RangeVar](node) {
		if t, err := o.find(ctx, name); err != nil {
			return nil, err
		} else if t != nil {
			models = append(models, t)
		}
	}
	return models, nil
}

// joining is a new table that is to be added to a publication, for a subscriber.
type joining struct {
	link        *Link
	publication string
	table       *table
}

// settleJoining names the tables as the transaction leaves them.
func (o *Orderer) settleJoining() {
	for _, j := range o.joining {
		if a := o.adoption(j.link); !j.table.dropped {
			a.Publish = append(a.Publish, Publishing{j.publication, j.table.Name})
		}
	}
}

// sameSchema reports whether CREATE would make the table where an existing one of its name is.
func (o *Orderer) sameSchema(ctx context.Context, existing *table, relation *pg.RangeVar) bool {
	same, err := postgres.Holds(ctx, o.stage, "$1 = coalesce(nullif($2, ''), current_schema())", existing.Schema, relation.Schemaname)
	return same || err != nil // the stage's next statement reports it
}

func (o *Orderer) sendTable(ctx context.Context, it *item, t *table, st syntax.Statement) error {
	for n := range t.replicas {
		node := st.Clone().Node
		if as := node.GetCreateTableAsStmt(); as != nil {
			as.Into.SkipData = true
		}
		if err := o.keepForeignKeys(ctx, n, node); err != nil {
			return err
		}
		sql, err := syntax.Deparse(node)
		if err != nil {
			return err
		}
		p, exists := piece{sql: sql}, "to_regclass("+postgres.EscapedLiteral(ident(t.Name))+") IS NOT NULL"
		if had, err := postgres.Holds(ctx, n.Pool, exists); err != nil {
			return err
		} else if !had {
			p.undo = &Undo{"DROP TABLE " + ident(t.Name) + " CASCADE", exists}
		} else if old := o.tables[t.Name]; old == nil || old.replicas[n] == nil || !old.dropped && old.Name == t.Name {
			return fmt.Errorf("%s already has a table %s of its own\n  drop or rename that first", n.Name, t.Name)
		}
		it.on[n] = p
	}
	return nil
}

// destined says which of a server's publications will have a new table: by themselves, by a statement
// of the script, or because they list every other table of its schema and instep keeps them so.
func (o *Orderer) destined(ctx context.Context, n *Node, t, parent *table, unasked map[string]bool) (ways []carriage, err error) {
	if parent != nil && !parent.fresh {
		ways, err = carriages(ctx, n.Pool, parent.Name)
		if err != nil {
			return nil, err
		}
	}
	type row struct {
		Name            string
		Takes, Complete bool
	}
	rows, err := postgres.Rows[row](ctx, n.Pool, `SELECT pubname::text,
		  puballtables OR `+takesSchemaSQL+`,
		  pg_has_role(pubowner, 'usage') AND coalesce((SELECT bool_and(r.oid IS NOT NULL AND to_jsonb(r)->>'prattrs' IS NULL AND to_jsonb(r)->>'prqual' IS NULL)
		    FROM pg_class c LEFT JOIN pg_publication_rel r ON (r.prpubid, r.prrelid) = (p.oid, c.oid)
		    WHERE relnamespace = to_regnamespace($1) AND relkind IN ('r', 'p') AND NOT relispartition AND relpersistence = 'p'), false)
		FROM pg_publication p WHERE pubname !~ $2 ORDER BY 1`, postgres.Ident(t.Schema), postgres.CopyNames)
	asked, written := o.publishedByScript(t, parent)
	for _, r := range rows {
		follows := slices.ContainsFunc(n.Out, func(l *Link) bool { return slices.Contains(l.Publications, r.Name) })
		inherited := parent != nil && parent.fresh && parent.anyReplica(func(up *replica) bool { return up.link.From == n && slices.Contains(up.Publications, r.Name) })
		switch {
		case slices.ContainsFunc(ways, func(w carriage) bool { return w.Publications[0] == r.Name }):
			continue
		case r.Takes || inherited || !n.fed() && slices.Contains(asked, r.Name):
		case r.Complete && follows && parent == nil && (n.fed() || !written && o.script.Wanted(t.Name) && o.keyedByScript(t)) && len(n.strangers) == 0:
			unasked[n.Name+" "+r.Name] = true
		default:
			continue
		}
		ways = append(ways, carriage{Publications: []string{r.Name}})
	}
	return ways, err
}

// publishedByScript returns the publications to which the script adds a table, and whether it alters any.
func (o *Orderer) publishedByScript(tables ...*table) (publications []string, alters bool) {
	for _, st := range o.script.Statements {
		alter := st.Node.GetAlterPublicationStmt()
		alters = alters || alter != nil
		if alter == nil || alter.Action == pg.AlterPublicationAction_AP_DropObjects {
			continue
		}
		for _, added := range alter.Pubobjects {
			spec := added.GetPublicationObjSpec()
			if slices.ContainsFunc(tables, func(t *table) bool {
				return t != nil && (spec.GetPubtable().GetRelation().GetRelname() == t.Table || spec.Name == t.Schema)
			}) {
				publications = append(publications, alter.Pubname)
			}
		}
	}
	return publications, alters
}

// keyedByScript reports whether the script gives a new table what its updates need to be published.
func (o *Orderer) keyedByScript(t *table) bool {
	return slices.ContainsFunc(o.script.Statements, func(st syntax.Statement) bool {
		return cmp.Or(st.Created(), st.Altered()).GetRelname() == t.Table && (st.Has(pg.AlterTableType_AT_ReplicaIdentity) ||
			slices.ContainsFunc(st.Constraints(), func(c *pg.Constraint) bool { return c.Contype == pg.ConstrType_CONSTR_PRIMARY }))
	})
}

func (o *Orderer) adoption(l *Link) *Adoption {
	if o.adopt[l] == nil {
		o.adopt[l] = &Adoption{Subscription: l.Name}
	}
	return o.adopt[l]
}

// refreshFor has the subscriptions to a table refreshed afterwards.
func (o *Orderer) refreshFor(t *table) {
	for _, r := range t.replicas {
		if r.link.slony == nil {
			o.adoption(r.link)
		}
	}
}

// alterPublication has the publication's subscribers follow. A table that they are to copy must be there, and empty.
func (o *Orderer) alterPublication(ctx context.Context, alter *pg.AlterPublicationStmt) error {
	for _, l := range o.fleet.Source.Out {
		if len(alter.Pubobjects) == 0 || !slices.Contains(l.Publications, alter.Pubname) {
			continue
		}
		o.adoption(l)
		for _, object := range alter.Pubobjects {
			spec := object.GetPublicationObjSpec()
			if alter.Action == pg.AlterPublicationAction_AP_DropObjects {
				break
			} else if spec.Pubtable == nil {
				return fmt.Errorf("instep cannot tell which tables this would send to %s\n  add the tables by name", l)
			}
			t, err := o.find(ctx, spec.Pubtable.Relation)
			if err == nil && t != nil {
				err = l.checkTakes(ctx, t, spec.Pubtable)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *Link) checkTakes(ctx context.Context, t *table, published *pg.PublicationTable) error {
	if r := t.replicas[l.To]; r != nil {
		if !t.fresh && (r.Listed || r.Partial) {
			return fmt.Errorf("%s has a column list or a row filter for %s, and a change of those sends it no existing rows\n  take the table out, empty it there, and add it again", l, t.Name)
		}
		return nil
	}
	s, err := readShape(ctx, l.To.Pool, t.Name)
	if err != nil {
		return err
	}
	for _, c := range t.Columns {
		if s.column(c.Name) == nil && (published.Columns == nil || slices.Contains(syntax.Words(published.Columns), c.Name)) {
			return fmt.Errorf("%s would stop, since it has no table %s with a column %s\n  create that there first", l, t.Name, c.Name)
		}
	}
	if t.Identity != "" && s.Identity == "" {
		return fmt.Errorf("%s would stop at an update, since its table %s has no key\n  give it the source's", l, t.Name)
	}
	if filled, err := postgres.Holds(ctx, l.To.Pool, "EXISTS (TABLE "+ident(t.Name)+")"); err != nil || filled {
		return cmp.Or(err, fmt.Errorf("%s would copy %s into a table that has rows\n  empty that first", l, t.Name))
	}
	return nil
}
