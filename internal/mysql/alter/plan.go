package alter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql/syntax"
)

// Plan implements migrate.Script.
func (s *script) Plan(ctx context.Context, run *migrate.Run, opts migrate.Options) ([]migrate.Step, error) {
	state, err := decodeInFlight(run.InFlight)
	if err != nil {
		return nil, err
	}
	if state.Rebuild != nil {
		if err := s.checkLimits(ctx, opts); err != nil {
			return nil, err
		}
	}
	p, err := s.newPlanner(ctx, run.Done, opts)
	if err != nil {
		return nil, err
	}
	defer p.close(ctx)

	// The copies follow the real tables only as long as each statement can be repeated on them.
	exact := run.InFlight == nil
	lastAlter := len(s.units) - 1
	for lastAlter >= 0 && s.units[lastAlter].alter == nil {
		lastAlter--
	}
	steps := []migrate.Step{}
	var rehearsed []*rehearsal // of the next statements
	for _, s := range state.rebuilds() {
		rehearsed = append(rehearsed, &rehearsal{change: s.change, settings: s.Settings, triggers: s.byTriggers(), method: migrate.Rebuild, why: "it resumes an interrupted rebuild"})
	}
	for i := run.Done; i < len(s.units); i++ {
		u, st := s.units[i], s.statements[i]
		step := migrate.Step{Origin: st.Origin, SQL: st.SQL, Table: st.Table, Method: migrate.AsWritten, Drops: []string{}}
		switch {
		case len(rehearsed) > 0:
		case u.alter != nil && !exact:
			step.Method, step.Locks = migrate.Undecided, p.briefLock("the table")
			step.Why = "what the table will look like depends on an earlier statement"
		case u.alter != nil:
			rehearsed, err = p.planAlter(ctx, s.units[i:])
		default:
			describePlain(&step, u, p)
			if exact && i < lastAlter {
				exact, err = p.simulate(ctx, u)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", st.Origin, err)
		}
		if len(rehearsed) > 0 {
			p.describe(&step, u.alter, rehearsed[0])
			rehearsed = rehearsed[1:]
		}
		step.Commits = len(rehearsed) == 0 && !u.rollback && slices.ContainsFunc(u.parts, func(p part) bool { return p.kind != syntax.Session })
		step.Blocking = step.Blocking || u.alter != nil && u.alter.Has(syntax.Maintenance)
		steps = append(steps, step)
	}
	return steps, nil
}

func (p *planner) planAlter(ctx context.Context, units []unit) (_ []*rehearsal, err error) {
	p.settings, err = readSettings(ctx, p.session)
	if err != nil {
		return nil, err
	}
	defer func() { p.live = false }()
	return p.rehearseNext(ctx, units)
}

// simulate repeats on the copies what a unit does to tables, and reports whether it could.
func (p *planner) simulate(ctx context.Context, u unit) (exact bool, err error) {
	for _, part := range u.parts {
		if part.kind == syntax.Opaque {
			return false, nil
		}
		if err := trySet(ctx, p.session, part); err != nil {
			return false, err
		}
	}
	p.live = p.live && u.kind == syntax.Session
	if u.kind != syntax.DDL {
		return true, nil
	}
	part := u.parts[0]
	ts := part.tokens()
	for _, object := range syntax.Objects(ts, part.schema) {
		switch {
		case object.Type == "DATABASE" && !ts.HasPrefix("CREATE"):
			return false, nil
		case object.Type == "TRIGGER" && ts.HasPrefix("DROP"):
			p.dropped = append(p.dropped, object.Name.Sibling(strings.ToLower(object.Name.Name)))
		}
	}
	_, refs := syntax.TableRefs(ts, part.schema)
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
	p.settings, err = readSettings(ctx, p.session)
	if err != nil {
		return false, err
	}
	err = p.try(ctx, refs[0].Name, ts.Rewrite(refs, p.box.inside))
	if isRefusal(err) {
		return false, nil
	}
	return true, err
}

func (p *planner) briefLock(on string) string {
	return fmt.Sprintf("exclusive on %s for a moment; each attempt waits at most %s", on, p.opts.LockTimeout)
}

func describePlain(step *migrate.Step, u unit, p *planner) {
	switch u.kind {
	case syntax.Session:
		step.Locks = "none"
	case syntax.DML:
		step.Locks = "the rows that it writes, in one transaction"
	case syntax.DDL:
		step.Locks = p.briefLock("what it changes")
		if ts := u.parts[0].tokens(); ts.At(0).IsAny("REPAIR", "CHECK") || ts.HasPrefix("CREATE", "TABLE") && ts.Contains("SELECT") {
			step.Locks, step.Blocking = "on the tables that it reads, for as long as it runs", true
		}
	default:
		step.Locks, step.Blocking = "whatever the statement takes", true
		step.Notes = []string{"instep cannot see what this does, so an ALTER inside it is not made online"}
	}
	for _, part := range u.parts {
		ts := part.tokens()
		if ts.HasPrefix("DELETE") && !u.rollback {
			step.Drops = append(step.Drops, "the rows that it deletes")
		}
		for _, object := range syntax.Objects(ts, part.schema) {
			switch {
			case ts.HasPrefix("TRUNCATE"):
				step.Drops = append(step.Drops, "every row of "+object.Name.String())
			case ts.HasPrefix("DROP") && object.Type == "TABLE" && part.kind == syntax.DDL:
				step.Drops = append(step.Drops, "table "+object.Name.String())
			case ts.HasPrefix("DROP") && object.Type == "DATABASE":
				step.Drops = append(step.Drops, "database "+object.Name.Schema)
			}
		}
	}
}

func (p *planner) describe(step *migrate.Step, a *syntax.Alter, r *rehearsal) {
	step.Method = r.method
	step.Why = r.why
	step.Rows = r.Before.Rows
	step.Locks = p.briefLock(a.Table.String())
	if clause, ok := a.Find(syntax.EmptyPartition); ok {
		step.Drops = append(step.Drops, "the rows removed by "+clause.Tokens.String())
	}
	if r.After == nil {
		return
	}
	for _, old := range r.Before.Columns {
		switch i := slices.Index(r.Sources, old.Name); {
		case old.Virtual:
		case i < 0:
			step.Drops = append(step.Drops, "column "+old.Name)
		case r.After.Columns[i].Generated && !old.Generated:
			step.Drops = append(step.Drops, "the values of column "+old.Name+", which becomes generated")
		case rounds(old, r.After.Columns[i]):
			step.Drops = append(step.Drops, fmt.Sprintf("precision in column %s, from %s to %s", old.Name, old.Type, r.After.Columns[i].Type))
		}
	}
	if r.method != migrate.Rebuild {
		return
	}
	var names []string
	for _, name := range neighbours(r.change) {
		names = append(names, name.String())
	}
	step.ExtraDisk = r.Before.Bytes
	step.Locks = "none while copying; at the swap, " + p.briefLock(strings.Join(names, ", "))
	step.Notes = []string{"the copy writes about as much to the binary log as the table has data"}
	if shared := newState(r, p.opts.Suffix, false).Renamed; len(shared) > 0 {
		step.Notes = append(step.Notes, "the table is rebuilt twice: check "+shared[0].Name+" cannot have its name on two tables at once, so it has a temporary one in between")
	}
	if r.triggers {
		step.Notes = append(step.Notes, cmp.Or(r.whyTriggers, "changes are captured by triggers")+"; making and dropping each takes a brief lock")
	} else {
		step.Notes = append(step.Notes, "reading the server's count of writes, if the account can, takes one more brief lock before the rows are compared")
	}
	if n, m := len(r.Before.Triggers), len(r.After.ForeignKeys()); n+m > 0 {
		step.Notes = append(step.Notes, fmt.Sprintf("the swap carries over the triggers (%d) and foreign keys (%d); writers wait for some %d quick DDL statements",
			n, m, 2+4*n+3*(len(neighbours(r.change))-1)))
	}
}
