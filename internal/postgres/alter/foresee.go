package alter

import (
	"cmp"
	"context"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/change"
	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/source"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

// sighting is a table's clone as run would describe the table, before a statement.
type sighting struct {
	planner *planner
	clone   uint32
	name    schema.Name
	before  change.Definition
}

// foreseeing reports whether the steps are to say what copies will see of them.
func (p *planner) foreseeing() bool {
	return p.script.Foresee && p.script.version >= source.OldestVersion
}

// sight returns nil unless the planner is foreseeing.
func (p *planner) sight(ctx context.Context, live relation, clone contents) (s *sighting, err error) {
	if !p.foreseeing() {
		return nil, nil
	}
	s = &sighting{planner: p, clone: clone.tree[0].OID, name: schema.Name{Schema: live.Schema, Table: live.Name}}
	s.before, err = s.describe(ctx)
	return s, err
}

func (s *sighting) describe(ctx context.Context) (d change.Definition, err error) {
	err = qualified(ctx, s.planner, func() error {
		d, err = source.Describe(ctx, s.planner, s.clone, s.planner.script.version)
		return err
	})
	if d.Table != nil {
		d.Problem, d.Table.Name = strings.ReplaceAll(s.planner.unclone(d.Problem), d.Table.Name.String(), s.name.String()), s.name
	}
	return d, err
}

// conclude gives the step its change, with the evidence that the stream will have. The meaning is that of a rebuild, or nil.
func (s *sighting) conclude(ctx context.Context, part part, rewritten bool, m *meaning, step *migrate.Step) error {
	if s == nil || s.before.Table == nil { // a partition's definition is its parent's
		step.Changes = nil
		return nil
	}
	after, err := s.describe(ctx)
	if err != nil {
		return err
	}
	watched, err := postgres.Holds(ctx, s.planner, "SELECT evtenabled = 'A' FROM pg_catalog.pg_event_trigger WHERE evtname = 'instep_on_ddl'")
	heard, failure := postgres.Holds(ctx, s.planner, announcerSQL)
	c := migrate.Change{Table: s.name, Rows: step.Rows, Before: s.before.Table, After: after.Table, Problem: after.Problem}
	notice := source.Notice{Fill: map[string]*string{}}
	switch {
	case !watched && (rewritten || m != nil || !c.Before.Equal(c.After)):
		c.Evidence.Doubt = "no event trigger announces the change; see instep check"
	case m != nil && !heard:
		c.Evidence.Doubt = "the event triggers are too old to announce a rebuild; see instep check"
	case m != nil:
		for _, name := range m.Constant {
			notice.Fill[name] = nil
		}
		notice.Converted = m.Converted
		c.Evidence = notice.Evidence(c.After)
	case !rewritten:
		for _, column := range c.After.Columns {
			notice.Fill[column.Name] = nil
		}
		c.Evidence.Fill = notice.Evidence(c.After).Fill
	case part.Has(pg.AlterTableType_AT_AlterColumnType) && strings.Contains(strings.ToLower(part.SQL), "using"): // as the triggers judge it
		c.Evidence.Doubt = "an ALTER rewrites it, and may change its values"
	}
	step.Changes = []migrate.Change{c}
	return cmp.Or(err, failure)
}

// foresee gives the changes of a statement as far as they can be told without a rehearsal.
func (p *planner) foresee(ctx context.Context, part part) (changes []migrate.Change, err error) {
	n, rename := part.Node, part.Node.GetRenameStmt()
	add := func(relation *pg.RangeVar, edit func(*migrate.Change)) {
		c := migrate.Change{}
		err = cmp.Or(err, p.QueryRow(ctx, `SELECT coalesce(nspname, nullif($2, ''), current_schema(), ''), coalesce(c.relname, $3),
			  coalesce((SELECT sum(greatest(reltuples, pg_stat_get_live_tuples(oid)))::int8 FROM pg_catalog.pg_class WHERE relkind = 'r' AND (oid = c.oid OR pg_partition_root(oid) = c.oid)), 0)
			FROM to_regclass($1) given LEFT JOIN pg_catalog.pg_class c ON c.oid = coalesce(pg_partition_root(given), given) LEFT JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace`,
			syntax.Written(relation), relation.Schemaname, relation.Relname).Scan(&c.Table.Schema, &c.Table.Table, &c.Rows))
		c.Before, c.After = bare(c.Table), bare(c.Table)
		edit(&c)
		changes = append(changes, c)
	}
	switch {
	case !p.foreseeing() || n.GetIndexStmt() != nil || part.Created() != nil && n.GetCreateStmt().GetPartbound() != nil:
	case part.Created() != nil:
		add(part.Created(), func(c *migrate.Change) { c.Before = nil })
	case n.GetDropStmt().GetRemoveType() == pg.ObjectType_OBJECT_TABLE:
		for _, dropped := range part.Dropped() {
			add(dropped, func(c *migrate.Change) {
				if c.Table.Table == dropped.Relname {
					c.After = nil
				} else {
					c.Evidence.Doubt = "a partition is dropped"
				}
			})
		}
	case rename.GetRenameType() == pg.ObjectType_OBJECT_TABLE:
		add(rename.Relation, func(c *migrate.Change) { c.After.Name.Table = rename.Newname })
	case n.GetAlterObjectSchemaStmt().GetObjectType() == pg.ObjectType_OBJECT_TABLE:
		add(n.GetAlterObjectSchemaStmt().Relation, func(c *migrate.Change) { c.After.Name.Schema = n.GetAlterObjectSchemaStmt().Newschema })
	case part.Has(pg.AlterTableType_AT_AttachPartition, pg.AlterTableType_AT_DetachPartition):
		add(part.Altered(), func(c *migrate.Change) { c.Evidence.Doubt = "a partition is attached or detached" })
	case part.Only(offStage...) || part.Altered() != nil && p.fresh[syntax.Written(part.Altered())]:
	case part.Altered() != nil:
		add(part.Altered(), func(c *migrate.Change) { c.Before, c.After = nil, nil })
	case n.GetAlterEnumStmt().GetOldVal() != "":
		users, failure := postgres.Rows[schema.Name](ctx, p, `WITH RECURSIVE holder (oid) AS (
			  SELECT to_regtype($1)::oid UNION SELECT t.oid FROM holder h JOIN pg_catalog.pg_type t ON h.oid IN (t.typelem, t.typbasetype))
			SELECT DISTINCT nspname::text, relname::text FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_class c ON c.oid = attrelid JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
			WHERE atttypid IN (TABLE holder) AND relkind IN ('r', 'p') AND NOT relispartition AND NOT starts_with(nspname, $2) ORDER BY 1, 2`,
			syntax.Written(syntax.RelationOf(n.GetAlterEnumStmt().TypeName)), postgres.WorkPrefix)
		err = failure
		for _, user := range users {
			add(&pg.RangeVar{Schemaname: user.Schema, Relname: user.Table}, func(c *migrate.Change) { c.Evidence.Doubt = "a label of its enum is renamed" })
		}
	case part.Opaque():
		changes = []migrate.Change{{}}
	}
	return changes, postgres.Explained(err)
}

// bare stands for a table whose columns a statement leaves alone.
func bare(name schema.Name) *schema.Table {
	return &schema.Table{Name: name, Columns: []schema.Column{{}}}
}
