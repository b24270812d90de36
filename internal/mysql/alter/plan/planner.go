package plan

import (
	"context"
	"errors"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// planner rehearses a script's statements in order.
type planner struct {
	db       *mysql.DB
	opts     migrate.Options
	session  *mysql.Conn   // a dry one, which has had the script's SET statements
	settings spec.Settings // under which the statement in hand is to run
	box      *sandbox      // nil until needed
	// live is set while no statement has been rehearsed, so that the real tables are the truth.
	live bool
	// dropped names the triggers that rehearsed statements have dropped.
	dropped []syntax.Name
	// repartitioned names the tables whose rows a rehearsed statement has moved to other partitions.
	repartitioned []syntax.Name

	failed    Failures // of the statement in hand
	maxJoined int      // with it, and counting it
}

// newPlanner returns a planner whose session is as the finished units would leave it.
func newPlanner(ctx context.Context, db *mysql.DB, finished []script.Unit, opts migrate.Options) (*planner, error) {
	session, err := script.OpenDry(ctx, db)
	if err != nil {
		return nil, err
	}
	for _, u := range finished {
		for _, part := range u.Parts {
			if err := script.TrySet(ctx, session, part); err != nil {
				session.Close()
				return nil, err
			}
		}
	}
	return &planner{db: db, opts: opts, session: session, live: true}, nil
}

func (p *planner) close(ctx context.Context) {
	p.session.Close()
	if p.box != nil {
		p.box.close(ctx)
	}
}

// fork returns a planner with copies of this one's copies. The caller must close its box, and nothing else.
func (p *planner) fork(ctx context.Context) (_ *planner, err error) {
	if err := p.link(ctx); err != nil {
		return nil, err
	}
	fork := *p
	fork.box, err = openSandbox(ctx, p.db)
	if err != nil {
		return nil, err
	}
	fork.box.origin = p.box
	return &fork, nil
}

// link gives the sandbox copies of the tables, with their foreign keys.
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
	use := "USE " + syntax.Ident(p.box.copyOf(table).Schema) + "; "
	if logged.Bool(0) || !p.settings.LogBin {
		return p.box.translate(mysql.Run(ctx, p.session, use+sql))
	}
	err = mysql.Run(ctx, p.session, "SET sql_log_bin = 0; "+use+sql)
	restoreErr := mysql.Run(ctx, p.session, "SET sql_log_bin = 1")
	return errors.Join(p.box.translate(err), restoreErr)
}

// tryAlter runs an ALTER on the copy of its table.
func (p *planner) tryAlter(ctx context.Context, a *syntax.Alter) error {
	return p.try(ctx, a.Table, a.SQL(p.box.copyOf(a.Table), p.box.copyOf))
}

// simulate repeats on the copies what a unit does to tables, and reports whether it could.
func (p *planner) simulate(ctx context.Context, u script.Unit) (exact bool, err error) {
	for _, part := range u.Parts {
		if part.Kind == syntax.Opaque {
			return false, nil
		}
		if err := script.TrySet(ctx, p.session, part); err != nil {
			return false, err
		}
	}
	p.live = p.live && (u.Kind == syntax.Session || len(u.Parts) == 1 && isQuery(u.Parts[0].Tokens()))
	if u.Kind != syntax.DDL {
		return true, nil
	}
	part := u.Parts[0]
	ts := part.Tokens()
	for _, object := range syntax.Objects(ts, part.Schema) {
		switch {
		case object.Type == "DATABASE" && !ts.HasPrefix("CREATE"):
			return false, nil
		case object.Type == "TRIGGER" && ts.HasPrefix("DROP"):
			p.dropped = append(p.dropped, object.Name.Sibling(strings.ToLower(object.Name.Name)))
		}
	}
	_, refs := syntax.TableRefs(ts, part.Schema)
	switch {
	case len(refs) == 0 || ts.HasPrefix("TRUNCATE"):
		return true, nil
	case ts.Contains("SELECT", "DIRECTORY") || ts.Find("AS") >= 0:
		return false, nil
	}
	for _, ref := range refs {
		if err := p.link(ctx, ref.Name); err != nil {
			return false, err
		}
	}
	p.settings, err = spec.ReadSettings(ctx, p.session)
	if err != nil {
		return false, err
	}
	err = p.try(ctx, refs[0].Name, ts.Rewrite(refs, p.box.copyOf))
	if isRefusal(err) {
		return false, nil
	}
	return true, err
}
