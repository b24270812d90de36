package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

const (
	instantHints = "ALGORITHM = INSTANT"
	onlineHints  = "ALGORITHM = INPLACE, LOCK = NONE"
)

// Rehearsal is what an ALTER did to empty copies, and so how it is to be carried out.
type Rehearsal struct {
	// Unit is what is to run. For statements that are joined it has all their clauses, and the Advance of the last.
	Unit script.Unit
	// Joined has the rehearsal of each of those statements, in turn.
	Joined []*Rehearsal
	// Change has no After for a statement on whole partitions or tablespaces.
	Change spec.Change
	Method migrate.Method
	// Hints are clauses that make the server refuse to do more than Method promises.
	Hints string
	// CanRebuild says that a rebuild can take over if the change fails in place.
	CanRebuild bool
	// WhyTriggers says why triggers capture a rebuild's changes, if they do and were not asked for.
	WhyTriggers string

	why        string // for Method
	settings   spec.Settings
	byTriggers bool
	work       work
	blocking   bool     // it runs as written although writers must wait
	lossy      bool     // it runs in place although the server's rewrite is not trusted
	empty      bool     // Method was chosen because the table has no rows
	partitions []string // or because these have few
}

// NewRebuild describes a rebuild that makes the change. Each call gives its objects new names.
func (r *Rehearsal) NewRebuild(suffix string) *spec.Rebuild {
	return spec.NewRebuild(r.Change, r.settings, r.byTriggers, suffix)
}

func (r *Rehearsal) choose(method migrate.Method, why string) {
	r.Method = method
	r.why = why
}

// rehearse runs an ALTER on the copies, picks its method, and refuses what would go wrong.
func (p *planner) rehearse(ctx context.Context, u script.Unit) (*Rehearsal, error) {
	a := u.Alter
	if err := p.link(ctx, append(a.Others(), a.Table)...); err != nil {
		return nil, err
	}
	r := &Rehearsal{Unit: u, settings: p.settings}
	exists, err := p.readBefore(ctx, a.Table, r)
	if err != nil {
		return nil, err
	}
	// MariaDB takes no hints beside ADD PARTITION, which moves no row if the partition has values of its own.
	added, _ := a.Find(syntax.AddPartition)
	if a.Has(syntax.EmptyPartition, syntax.Maintenance) || p.db.IsMariaDB() && added.Tokens.Contains("VALUES") {
		// These act on rows by where they are stored, which a shadow cannot repeat.
		r.choose(migrate.AsWritten, "it works on whole partitions or tablespaces")
		if err := p.tryAlter(ctx, a); !isRefusal(err) {
			return r, err
		}
		return r, nil
	}
	err = p.tryCheapest(ctx, a, r)
	if isRefusal(err) {
		return nil, fmt.Errorf("the server refuses this change to %s: %w", a.Table, err)
	}
	if err != nil {
		return nil, err
	}
	if err := p.readAfter(ctx, a, r); err != nil {
		return nil, err
	}
	switch {
	case p.opts.Rebuild:
		r.choose(migrate.Rebuild, "--rebuild was given")
		r.Hints = ""
	case r.Method != migrate.Rebuild:
	case u.Fresh:
		r.choose(migrate.AsWritten, "this script creates the table")
	case exists && !p.opts.Hold && !p.failed.Cheap:
		filled, err := p.db.HasRows(ctx, a.Table, "TRUE")
		if err != nil {
			return nil, err
		}
		if !filled {
			r.choose(migrate.AsWritten, "the table is empty")
			r.empty = true
		}
	}
	if r.Method == migrate.Rebuild && !p.opts.Rebuild {
		if err := p.chooseForPartitions(ctx, a, r); err != nil {
			return nil, err
		}
	}
	if r.Method != migrate.Rebuild {
		return r, nil
	}
	if a.Has(syntax.MovePartitions, syntax.Repartition) {
		p.repartitioned = append(p.repartitioned, a.Table)
	}
	return r, p.chooseCostly(ctx, a, r)
}

// readBefore gives a rehearsal the table as its statement will find it, and reports whether the real one exists yet.
func (p *planner) readBefore(ctx context.Context, name syntax.Name, r *Rehearsal) (exists bool, err error) {
	actual, err := p.db.Table(ctx, name)
	if err != nil {
		return false, err
	}
	t := actual
	if !p.live {
		t, err = p.box.table(ctx, name)
		if err != nil {
			return false, err
		}
	}
	if t == nil {
		return false, fmt.Errorf("table %s does not exist, or is a view", name)
	}
	if actual != nil { // a copy has no rows and no triggers
		t.Rows, t.Bytes = actual.Rows, actual.Bytes
		t.Triggers = slices.DeleteFunc(actual.Triggers, func(trigger mysql.Trigger) bool {
			return slices.Contains(p.dropped, name.Sibling(strings.ToLower(trigger.Name)))
		})
	}
	r.Change.Before = t
	return actual != nil, nil
}

// readAfter gives a rehearsal the table as its statement has left the copy.
func (p *planner) readAfter(ctx context.Context, a *syntax.Alter, r *Rehearsal) (err error) {
	r.Change.After, err = p.box.table(ctx, a.NewName())
	if err != nil {
		return err
	}
	r.Change.MapColumns(a)
	return r.Change.CheckTriggers()
}

// tryCheapest applies the statement to the copy with the cheapest algorithm that the server accepts.
func (p *planner) tryCheapest(ctx context.Context, a *syntax.Alter, r *Rehearsal) error {
	if a.Has(syntax.MovePartitions) { // MySQL takes ALGORITHM = INSTANT beside OPTIMIZE PARTITION, and ignores it
		r.choose(migrate.Rebuild, "the server would block writes while it copied the partitions")
		r.work = blocksWriters
		return p.tryAlter(ctx, a)
	}
	if p.failed.Cheap {
		return p.tryInPlace(ctx, a, r)
	}
	asked, _ := a.Find(syntax.Algorithm)
	instant := instantHints
	if p.db.IsMariaDB() && !a.Has(syntax.RenameTable) {
		instant += ", LOCK = NONE" // or it would take INSTANT for a new engine, order or partitioning, and copy
	}
	err := p.tryAlter(ctx, a.WithHints(instant))
	if isRefusal(err) && asked.Name != "INSTANT" {
		return p.tryInPlace(ctx, a, r)
	}
	r.Method = migrate.Instant
	r.Hints = instant
	r.Change.InPlace = true
	return err
}

// tryInPlace applies a statement that is not instant, and notes what the server does with the rows.
func (p *planner) tryInPlace(ctx context.Context, a *syntax.Alter, r *Rehearsal) error {
	before, err := p.box.storage(ctx)
	if err != nil {
		return err
	}
	err = p.tryAlter(ctx, a.WithHints(onlineHints))
	if isRefusal(err) {
		return p.tryBlocking(ctx, a, r)
	}
	if err != nil {
		return err
	}
	after, err := p.box.storage(ctx)
	if err != nil {
		return err
	}
	r.Change.InPlace = true
	if !a.Has(syntax.AddPartition) {
		r.work = after.workSince(before)
	}
	if r.work == noWork && !p.failed.Cheap {
		r.Method = migrate.Metadata
		r.Hints = onlineHints
		return nil
	}
	r.choose(migrate.Rebuild, "the server cannot finish it in place")
	return nil
}

// tryBlocking applies a statement that the server cannot run beside writes, and notes whether it would convert the rows.
func (p *planner) tryBlocking(ctx context.Context, a *syntax.Alter, r *Rehearsal) error {
	r.choose(migrate.Rebuild, "the server would block writes while it copied or scanned the table")
	r.work = blocksWriters
	if asked, _ := a.Find(syntax.Algorithm); asked.Name != "" || a.Has(syntax.Lock) {
		r.Change.InPlace = asked.Name == "INPLACE"
		return p.tryAlter(ctx, a)
	}
	if err := p.tryAlter(ctx, a.WithHints(ddl.InPlace)); !isRefusal(err) {
		r.Change.InPlace = true
		return err
	}
	return p.tryAlter(ctx, a)
}
