package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
	"instep/internal/words"
)

func briefLock(on string, opts migrate.Options) string {
	return fmt.Sprintf("exclusive on %s for a moment; each attempt waits at most %s", on, opts.LockTimeout)
}

// describePlain fills in the step of a unit that is no ALTER.
func describePlain(step *migrate.Step, u script.Unit, opts migrate.Options) {
	switch u.Kind {
	case syntax.Session:
		step.Locks = "none"
	case syntax.DML:
		step.Locks = "the rows that it writes, in one transaction"
		if slices.ContainsFunc(u.Parts, runsCode) {
			describeOpaque(step)
		}
	case syntax.DDL:
		step.Locks = briefLock("what it changes", opts)
		if ts := u.Parts[0].Tokens(); ts.At(0).IsAny("REPAIR", "CHECK") || ts.HasPrefix("CREATE", "TABLE") && ts.Contains("SELECT") {
			step.Blocking = true
			step.Locks = "on the tables that it reads, for as long as it runs"
		}
	default:
		describeOpaque(step)
	}
	for _, part := range u.Parts {
		ts := part.Tokens()
		if ts.HasPrefix("DELETE") && !u.Rollback || ts.HasPrefix("ALTER") && ts.From(1).Skip("ONLINE").HasPrefix("IGNORE") {
			step.Drops = append(step.Drops, "the rows that it deletes")
		}
		for _, object := range syntax.Objects(ts, part.Schema) {
			switch {
			case ts.HasPrefix("TRUNCATE"):
				step.Drops = append(step.Drops, "every row of "+object.Name.String())
			case ts.HasPrefix("DROP") && object.Type == "TABLE" && part.Kind == syntax.DDL:
				step.Drops = append(step.Drops, "table "+object.Name.String())
			case ts.HasPrefix("DROP") && object.Type == "DATABASE":
				step.Drops = append(step.Drops, "database "+object.Name.Schema)
			}
		}
	}
}

func runsCode(p script.Part) bool { return p.Kind == syntax.Opaque && !syntax.IsTemporary(p.Tokens()) }

func describeOpaque(step *migrate.Step) {
	step.Blocking = true
	step.Locks = "whatever the statement takes"
	step.Notes = []string{"instep cannot see what this does, so an ALTER inside it is not made online"}
}

// describeRows adds the server's estimate to the step of DML that runs in one transaction.
func describeRows(step *migrate.Step, rows int64) {
	if rows > smallRows {
		step.Rows = rows
		step.Blocking = true
		step.Notes = append(step.Notes, "it holds its locks while it handles about "+words.Number(rows)+" rows")
	}
}

func describeUndecided(step *migrate.Step, why string, opts migrate.Options) {
	step.Method = migrate.Undecided
	step.Why = why
	step.Locks = briefLock("the table", opts)
	if opts.AllowBlocking {
		step.Blocking = true
		step.Locks += "; or for as long as it runs, if it has no online form"
	}
}

// share is one statement's part in a rehearsal.
type share struct {
	*Rehearsal
	own *Rehearsal // of the statement alone
}

// sharesOf gives a share for each statement that the rehearsals cover.
func sharesOf(rehearsals []*Rehearsal) (shares []share) {
	for _, r := range rehearsals {
		if r.Joined == nil {
			shares = append(shares, share{r, r})
		}
		for _, own := range r.Joined {
			shares = append(shares, share{r, own})
		}
	}
	return shares
}

func describeAlter(step *migrate.Step, a *syntax.Alter, s share, opts migrate.Options) {
	table := s.Change.Before.Name.String()
	step.Method = s.Method
	step.Why = s.why
	step.Rows = s.Change.Before.Rows
	step.Locks = briefLock(table, opts)
	if s.own.Change.After != nil {
		step.Drops = append(step.Drops, lostValues(&s.own.Change)...)
	}
	if clause, ok := a.Find(syntax.EmptyPartition); ok {
		step.Drops = append(step.Drops, "the rows removed by "+clause.Tokens.String())
	}
	switch {
	case s.Joined != nil && s.own != s.Joined[0]:
		step.Why = "it is carried out together with the statement before it"
		step.Locks = "none of its own"
	case s.Method == migrate.Rebuild:
		describeRebuild(step, s.Rehearsal, opts)
	case s.Method == migrate.InPlace:
		describeInPlace(step, s.Rehearsal)
	case s.blocking:
		step.Blocking = true
		step.ExtraDisk = s.Change.Before.Bytes
		step.Locks = fmt.Sprintf("writes to %s wait for as long as it runs; each attempt at a lock waits at most %s", table, opts.LockTimeout)
	}
}

func describeInPlace(step *migrate.Step, r *Rehearsal) {
	step.ExtraDisk = r.Change.Before.Bytes // an index is smaller, but is sorted in files
	step.Locks = "none while it reads the rows; at its start and its end, " + step.Locks
	step.Notes = append(step.Notes, "it cannot be throttled or paused, and delays replicas for as long as it runs")
	if r.CanRebuild {
		step.Notes = append(step.Notes, "a rebuild takes over if it misses its last lock, or the writes overflow the server's log of them")
	}
	if r.lossy {
		step.Notes = append(step.Notes, "some versions of MySQL from 8.0.27 on can lose a row in such a rewrite beside writers (its bug 115608)")
	}
}

// lostValues names the stored values that a change drops, replaces or rounds.
func lostValues(c *spec.Change) []string {
	var lost []string
	for _, old := range c.Before.Columns {
		switch i := slices.Index(c.Sources, old.Name); {
		case old.Virtual:
		case i < 0:
			lost = append(lost, "column "+old.Name)
		case c.After.Columns[i].Generated && !old.Generated:
			lost = append(lost, "the values of column "+old.Name+", which becomes generated")
		case spec.Rounds(old, c.After.Columns[i]):
			lost = append(lost, fmt.Sprintf("precision in column %s, from %s to %s", old.Name, old.Type, c.After.Columns[i].Type))
		}
	}
	return lost
}

func describeRebuild(step *migrate.Step, r *Rehearsal, opts migrate.Options) {
	var tables []string
	for _, name := range r.Change.RelatedTables() {
		tables = append(tables, name.String())
	}
	step.ExtraDisk = r.Change.Before.Bytes
	step.Locks = "none while copying; at the swap, " + briefLock(strings.Join(tables, ", "), opts)

	note := func(text string) { step.Notes = append(step.Notes, text) }
	note("the copy writes about as much to the binary log as the table has data")
	if renamed := r.NewRebuild(opts.Suffix).Renamed; len(renamed) > 0 {
		note("the table is rebuilt twice: check " + renamed[0].Name +
			" cannot have its name on two tables at once, so it has a temporary one in between")
	}
	if r.byTriggers {
		note(cmp.Or(r.WhyTriggers, "changes are captured by triggers") + "; making and dropping each takes a brief lock")
	} else {
		note("reading the server's count of writes, if the account can, takes one more brief lock before the rows are compared")
	}
	triggers := len(r.Change.Before.Triggers)
	keys := len(r.Change.After.ForeignKeys())
	if triggers+keys > 0 {
		note(fmt.Sprintf("the swap carries over the triggers (%d) and foreign keys (%d); writers wait for some %d quick DDL statements",
			triggers, keys, 2+4*triggers+3*(len(tables)-1)))
	}
}
