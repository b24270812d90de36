package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

const (
	instantHints  = "ALGORITHM = INSTANT"
	metadataHints = "ALGORITHM = INPLACE, LOCK = NONE"
)

// rehearsal is what an ALTER did to empty copies, and so how it is to be carried out.
type rehearsal struct {
	change   // without After for a statement that runs as written
	settings settings
	method   migrate.Method
	hints    string // make the server refuse to do more than the method promises
	why      string
	empty    bool // the method was chosen because the table has no rows
	// triggers says that they capture a rebuild's changes, and whyTriggers why, unless they were asked for.
	triggers    bool
	whyTriggers string
}

// planner rehearses a script's statements in order.
type planner struct {
	*Server
	opts     migrate.Options
	session  *mysql.Conn // has the script's settings
	settings settings
	box      *sandbox // nil until needed
	// live is set while no statement has been rehearsed, so that the real tables are the truth.
	live bool
	// dropped names the triggers that rehearsed statements have dropped.
	dropped []syntax.Name
}

// newPlanner returns a planner whose session is as the first done units would leave it.
func (s *script) newPlanner(ctx context.Context, done int, opts migrate.Options) (*planner, error) {
	session, err := s.dryConn(ctx)
	if err != nil {
		return nil, err
	}
	p := &planner{Server: s.Server, opts: opts, session: session, live: true}
	for _, u := range s.units[:done] {
		for _, part := range u.parts {
			if err := trySet(ctx, session, part); err != nil {
				session.Close()
				return nil, err
			}
		}
	}
	return p, nil
}

func (p *planner) close(ctx context.Context) {
	p.session.Close()
	if p.box != nil {
		p.box.close(ctx)
	}
}

func (p *planner) link(ctx context.Context, names ...syntax.Name) (err error) {
	if p.box == nil {
		p.box, err = openSandbox(ctx, p.db)
		if err != nil {
			return err
		}
	}
	for _, name := range names {
		if err := p.box.link(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// try runs a statement on the copies, under the script's settings.
func (p *planner) try(ctx context.Context, table syntax.Name, sql string) error {
	logged, err := mysql.QueryRow(ctx, p.box.conn, "SELECT @@sql_log_bin")
	if err != nil {
		return err
	}
	use := "USE " + syntax.Ident(p.box.inside(table).Schema) + "; "
	if logged.Bool(0) || !p.settings.LogBin {
		return p.box.translate(mysql.Run(ctx, p.session, use+sql))
	}
	err = mysql.Run(ctx, p.session, "SET sql_log_bin = 0; "+use+sql)
	return errors.Join(p.box.translate(err), mysql.Run(ctx, p.session, "SET sql_log_bin = 1"))
}

func isRefusal(err error) bool {
	_, ok := errors.AsType[refusal](err)
	return ok
}

// rehearse runs an ALTER on the copies, picks its method, and refuses what would go wrong.
func (p *planner) rehearse(ctx context.Context, u unit) (*rehearsal, error) {
	a := u.alter
	if err := p.link(ctx, append(a.Others(), a.Table)...); err != nil {
		return nil, err
	}
	r := &rehearsal{settings: p.settings}
	actual, err := p.db.Table(ctx, a.Table)
	if err != nil {
		return nil, err
	}
	r.Before, err = p.before(ctx, a.Table, actual)
	if err != nil {
		return nil, err
	}
	// MariaDB takes no hints beside ADD PARTITION, which moves no row if the partition has values of its own.
	added, _ := a.Find(syntax.AddPartition)
	if a.Has(syntax.EmptyPartition, syntax.Maintenance) || p.db.IsMariaDB() && added.Tokens.Contains("VALUES") {
		// These act on rows by where they are stored, which a shadow cannot repeat.
		r.method, r.why = migrate.AsWritten, "it works on whole partitions or tablespaces"
		if err := p.try(ctx, a.Table, a.SQL(p.box.inside(a.Table), p.box.inside)); !isRefusal(err) {
			return r, err
		}
		return r, nil
	}
	if err := p.cheapest(ctx, a, r); isRefusal(err) {
		return nil, fmt.Errorf("the server refuses this change to %s: %w", a.Table, err)
	} else if err != nil {
		return nil, err
	}
	if err := p.readResult(ctx, a, r); err != nil {
		return nil, err
	}
	switch {
	case p.opts.Rebuild:
		r.method = migrate.Rebuild
		r.hints = ""
		r.why = "--rebuild was given"
	case r.method != migrate.Rebuild:
	case u.fresh:
		r.method, r.why = migrate.AsWritten, "this script creates the table"
	case actual != nil && !p.opts.Hold:
		filled, err := p.db.HasRows(ctx, a.Table, "TRUE")
		if err != nil {
			return nil, err
		}
		r.empty = !filled
		if r.empty {
			r.method, r.why = migrate.AsWritten, "the table is empty"
		}
	}
	if r.method == migrate.Rebuild {
		return r, p.precheck(ctx, a, r)
	}
	return r, nil
}

func (p *planner) readResult(ctx context.Context, a *syntax.Alter, r *rehearsal) (err error) {
	r.After, err = p.box.table(ctx, a.NewName())
	if err != nil {
		return err
	}
	r.trace(a)
	return r.checkTriggers()
}

// before returns the table as the statement will find it.
func (p *planner) before(ctx context.Context, name syntax.Name, actual *mysql.Table) (t *mysql.Table, err error) {
	t = actual
	if !p.live {
		t, err = p.box.table(ctx, name)
		if err != nil {
			return nil, err
		}
	}
	if t == nil {
		return nil, refusal(fmt.Sprintf("table %s does not exist, or is a view", name))
	}
	if actual != nil {
		t.Rows, t.Bytes = actual.Rows, actual.Bytes
		t.Triggers = slices.DeleteFunc(actual.Triggers, func(trigger mysql.Trigger) bool {
			return slices.Contains(p.dropped, name.Sibling(strings.ToLower(trigger.Name)))
		})
	}
	return t, nil
}

// cheapest applies the statement to the copy with the cheapest algorithm that the server accepts.
func (p *planner) cheapest(ctx context.Context, a *syntax.Alter, r *rehearsal) error {
	try := func(a *syntax.Alter) error {
		return p.try(ctx, a.Table, a.SQL(p.box.inside(a.Table), p.box.inside))
	}
	if a.Has(syntax.MovePartitions) { // MySQL takes ALGORITHM = INSTANT beside OPTIMIZE PARTITION, and ignores it
		r.method, r.why = migrate.Rebuild, "the server would block writes while it copied the partitions"
		return try(a)
	}
	asked, _ := a.Find(syntax.Algorithm)
	instant := instantHints
	if p.db.IsMariaDB() && !a.Has(syntax.RenameTable) {
		instant += ", LOCK = NONE" // or it would take INSTANT for a new engine, order or partitioning, and copy
	}
	err := try(a.WithHints(instant))
	if !isRefusal(err) || asked.Name == "INSTANT" {
		r.method = migrate.Instant
		r.hints = instant
		r.InPlace = true
		return err
	}
	old, err := p.box.indexIDs(ctx)
	if err != nil {
		return err
	}
	r.method = migrate.Rebuild
	err = try(a.WithHints(metadataHints))
	if isRefusal(err) {
		r.why = "the server would block writes while it copied or scanned the table"
		if asked.Name != "" || a.Has(syntax.Lock) {
			r.InPlace = asked.Name == "INPLACE"
			return try(a)
		}
		if err := try(a.WithHints("ALGORITHM = INPLACE")); !isRefusal(err) {
			r.InPlace = true
			return err
		}
		return try(a)
	} else if err != nil {
		return err
	}
	now, err := p.box.indexIDs(ctx)
	r.InPlace, r.why = true, "the server would read every row in one step that cannot be throttled and that stalls replicas"
	if a.Has(syntax.AddPartition) || old != nil && !slices.ContainsFunc(now, func(id string) bool { return !slices.Contains(old, id) }) {
		r.method = migrate.Metadata
		r.hints = metadataHints
		r.why = ""
	}
	return err
}

// trace works out where each column's values come from, and which foreign keys are new.
// Only the statement can say: the definitions alone do not tell a rename from a drop and an add.
func (c *change) trace(a *syntax.Alter) {
	becomes := map[string]string{} // by old name; "" if dropped
	dropped := map[string]bool{}
	for _, clause := range a.Clauses {
		switch name := strings.ToLower(clause.Name); clause.Action {
		case syntax.RenameColumn, syntax.DropColumn:
			becomes[name] = clause.NewName
		case syntax.DropForeignKey, syntax.DropConstraint:
			dropped[name] = true
		default:
		}
	}
	c.Sources = make([]string, len(c.After.Columns))
	for _, old := range c.Before.Columns {
		name, mentioned := becomes[strings.ToLower(old.Name)]
		if !mentioned {
			name = old.Name
		}
		if _, i := c.After.Column(name); i >= 0 {
			c.Sources[i] = old.Name
		}
	}
	for _, fk := range c.After.Parents {
		if dropped[strings.ToLower(fk.Name)] || !slices.ContainsFunc(c.Before.Parents, func(old mysql.ForeignKey) bool { return old.Name == fk.Name }) {
			c.NewKeys = append(c.NewKeys, fk.Name)
		}
	}
	// A new AUTO_INCREMENT column goes on from the table's counter.
	i := slices.IndexFunc(c.After.Columns, func(column mysql.Column) bool { return column.AutoIncrement })
	c.Counter = a.AutoIncrement()
	if c.Counter == "" && i >= 0 && c.Sources[i] == "" && c.Before.Definition.AutoIncrement > 0 {
		c.Counter = strconv.FormatUint(c.Before.Definition.AutoIncrement, 10)
	}
}

// checkTriggers refuses a change after which every write that fires a trigger would fail.
func (c *change) checkTriggers() error {
	for _, trigger := range c.Before.Triggers {
		for _, column := range syntax.RowColumns(string(trigger.Body), trigger.Mode()) {
			_, before := c.Before.Column(column)
			if _, after := c.After.Column(column); before >= 0 && after < 0 {
				return refusal(fmt.Sprintf("trigger %s on %s uses column %s, which this change drops or renames, so writes would fail\n"+
					"  drop or replace the trigger first", trigger.Name, c.Before.Name, column))
			}
		}
	}
	return nil
}
