package rehearsal

import (
	"context"
	_ "embed"
	"strings"

	"github.com/jackc/pgx/v5"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/change"
	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/announce"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

var (
	//go:embed sql/copied_table.sql
	copiedTableSQL string
	//go:embed sql/enum_users.sql
	enumUsersSQL string
)

// predictor says what the CDC stream will report of a statement, so that a plan can say what each copy will do.
type predictor struct {
	conn          *pgx.Conn
	clones        *Clones
	serverVersion int
}

// ValueChange is what a rebuild does to the values that a copy holds. It is stored in the journal.
type ValueChange struct {
	// Converted is as in announce.Notice.
	Converted string `json:"converted,omitempty"`
	// Constant are the added columns that have one value in every row.
	Constant []string `json:"constant,omitempty"`
}

// Baseline is a clone at one moment, as a copy would know its table.
type Baseline struct {
	clone uint32
	name  schema.Name
	rows  int64
	table *schema.Table
}

// Baseline returns nil if nothing is predicted, and for a partition, whose definition is its parent's.
func (r *Rehearsal) Baseline(ctx context.Context, clone catalog.Definition, rows int64) (*Baseline, error) {
	if r.predictor == nil {
		return nil, nil
	}
	root := clone.Tree.Root()
	b := &Baseline{clone: root.OID, name: schema.Name{Schema: r.Clones.LiveSchema(root.Schema), Table: root.Name}, rows: rows}
	before, err := r.predictor.describe(ctx, b.clone, b.name)
	if err != nil || before.Table == nil {
		return nil, err
	}
	b.table = before.Table
	return b, nil
}

// ChangesOfRebuild is what copies will see if the statements since a baseline are carried out by one rebuild.
func (r *Rehearsal) ChangesOfRebuild(ctx context.Context, before *Baseline, values *ValueChange) ([]migrate.Change, error) {
	if before == nil {
		return nil, nil
	}
	return r.predictor.fromClone(ctx, before, nil, values)
}

// describe describes a clone under its live table's name.
func (p *predictor) describe(ctx context.Context, clone uint32, name schema.Name) (d change.Definition, err error) {
	err = catalog.Qualified(ctx, p.conn, func() error {
		d, err = announce.Describe(ctx, p.conn, clone, p.serverVersion)
		return err
	})
	if err != nil || d.Table == nil {
		return d, err
	}
	d.Problem = strings.ReplaceAll(p.clones.WithLiveNames(d.Problem), d.Table.Name.String(), name.String())
	d.Table.Name = name
	return d, nil
}

// fromClone gives the change to a clone, with the evidence that the stream will have. It takes either the
// result of a statement that is to run on the table itself, or what a rebuild does to the values.
func (p *predictor) fromClone(ctx context.Context, before *Baseline, result *Result, rebuilt *ValueChange) ([]migrate.Change, error) {
	after, err := p.describe(ctx, before.clone, before.name)
	if err != nil {
		return nil, err
	}
	announcesDDL, err := postgres.Holds(ctx, p.conn, "SELECT evtenabled = 'A' FROM pg_catalog.pg_event_trigger WHERE evtname = 'instep_on_ddl'")
	if err != nil {
		return nil, err
	}
	announcesSwaps, err := postgres.Holds(ctx, p.conn, announce.CanSwapSQL)
	if err != nil {
		return nil, err
	}
	c := migrate.Change{Table: before.name, Rows: before.rows, Before: before.table, After: after.Table, Problem: after.Problem}
	notice := announce.Notice{Fill: map[string]*string{}}
	switch {
	case !announcesDDL && (rebuilt != nil || result.Work == Rewrite || !c.Before.Equal(c.After)):
		c.Evidence.Doubt = "no event trigger announces the change; see instep check"
	case rebuilt != nil && !announcesSwaps:
		c.Evidence.Doubt = "the event triggers are too old to announce a rebuild; see instep check"
	case rebuilt != nil:
		for _, name := range rebuilt.Constant {
			notice.Fill[name] = nil
		}
		notice.Converted = rebuilt.Converted
		c.Evidence = notice.Evidence(c.After)
	case result.Work != Rewrite:
		for _, column := range c.After.Columns {
			notice.Fill[column.Name] = nil
		}
		c.Evidence.Fill = notice.Evidence(c.After).Fill
	case result.Statement.Has(pg.AlterTableType_AT_AlterColumnType) && strings.Contains(strings.ToLower(result.Statement.SQL), "using"): // as the triggers judge it
		c.Evidence.Doubt = "an ALTER rewrites it, and may change its values"
	}
	return []migrate.Change{c}, nil
}

// fromText gives the changes of a statement as far as they can be told without running it.
func (p *predictor) fromText(ctx context.Context, st syntax.Statement, altersNewTable bool) ([]migrate.Change, error) {
	n := st.Node
	rename, move := n.GetRenameStmt(), n.GetAlterObjectSchemaStmt()
	switch {
	case n.GetIndexStmt() != nil || n.GetCreateStmt().GetPartbound() != nil:
		return nil, nil
	case st.Created() != nil:
		c, err := p.unchanged(ctx, st.Created())
		c.Before = nil
		return []migrate.Change{c}, err
	case n.GetDropStmt().GetRemoveType() == pg.ObjectType_OBJECT_TABLE:
		return p.ofDrop(ctx, st.Dropped())
	case rename.GetRenameType() == pg.ObjectType_OBJECT_TABLE:
		c, err := p.unchanged(ctx, rename.Relation)
		c.After.Name.Table = rename.Newname
		return []migrate.Change{c}, err
	case move.GetObjectType() == pg.ObjectType_OBJECT_TABLE:
		c, err := p.unchanged(ctx, move.Relation)
		c.After.Name.Schema = move.Newschema
		return []migrate.Change{c}, err
	case st.Has(pg.AlterTableType_AT_AttachPartition, pg.AlterTableType_AT_DetachPartition):
		c, err := p.unchanged(ctx, st.Altered())
		c.Evidence.Doubt = "a partition is attached or detached"
		return []migrate.Change{c}, err
	case st.Only(unrehearsable...) || altersNewTable:
		return nil, nil
	case st.Altered() != nil: // it is not known, unless the statement is run
		c, err := p.unchanged(ctx, st.Altered())
		c.Before, c.After = nil, nil
		return []migrate.Change{c}, err
	case n.GetAlterEnumStmt().GetOldVal() != "":
		return p.ofRenamedLabel(ctx, syntax.RelationOf(n.GetAlterEnumStmt().TypeName))
	case st.Opaque():
		return []migrate.Change{{}}, nil
	}
	return nil, nil
}

func (p *predictor) ofDrop(ctx context.Context, tables []*pg.RangeVar) (changes []migrate.Change, err error) {
	for _, table := range tables {
		c, err := p.unchanged(ctx, table)
		if err != nil {
			return nil, err
		}
		if c.Table.Table == table.Relname {
			c.After = nil
		} else {
			c.Evidence.Doubt = "a partition is dropped"
		}
		changes = append(changes, c)
	}
	return changes, nil
}

func (p *predictor) ofRenamedLabel(ctx context.Context, enum *pg.RangeVar) (changes []migrate.Change, err error) {
	users, err := postgres.Rows[schema.Name](ctx, p.conn, enumUsersSQL, syntax.Written(enum), postgres.WorkPrefix)
	if err != nil {
		return nil, err
	}
	for _, user := range users {
		c, err := p.unchanged(ctx, &pg.RangeVar{Schemaname: user.Schema, Relname: user.Table})
		if err != nil {
			return nil, err
		}
		c.Evidence.Doubt = "a label of its enum is renamed"
		changes = append(changes, c)
	}
	return changes, nil
}

// unchanged returns a change that does nothing to a table, or to the root of a partition, for the caller
// to amend. One placeholder stands for all its columns. Before and After are set even with an error.
func (p *predictor) unchanged(ctx context.Context, table *pg.RangeVar) (c migrate.Change, err error) {
	row := p.conn.QueryRow(ctx, copiedTableSQL, syntax.Written(table), table.Schemaname, table.Relname)
	err = row.Scan(&c.Table.Schema, &c.Table.Table, &c.Rows)
	c.Before = &schema.Table{Name: c.Table, Columns: []schema.Column{{}}}
	c.After = &schema.Table{Name: c.Table, Columns: []schema.Column{{}}}
	return c, err
}
