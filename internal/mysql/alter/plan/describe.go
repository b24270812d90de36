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
	case syntax.DDL:
		step.Locks = briefLock("what it changes", opts)
		if ts := u.Parts[0].Tokens(); ts.At(0).IsAny("REPAIR", "CHECK") || ts.HasPrefix("CREATE", "TABLE") && ts.Contains("SELECT") {
			step.Blocking = true
			step.Locks = "on the tables that it reads, for as long as it runs"
		}
	default:
		step.Blocking = true
		step.Locks = "whatever the statement takes"
		step.Notes = []string{"instep cannot see what this does, so an ALTER inside it is not made online"}
	}
	for _, part := range u.Parts {
		ts := part.Tokens()
		if ts.HasPrefix("DELETE") && !u.Rollback {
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

func describeAlter(step *migrate.Step, a *syntax.Alter, r *Rehearsal, opts migrate.Options) {
	step.Method = r.Method
	step.Why = r.why
	step.Rows = r.Change.Before.Rows
	step.Locks = briefLock(a.Table.String(), opts)
	if clause, ok := a.Find(syntax.EmptyPartition); ok {
		step.Drops = append(step.Drops, "the rows removed by "+clause.Tokens.String())
	}
	if r.Change.After == nil {
		return
	}
	step.Drops = append(step.Drops, lostValues(&r.Change)...)
	if r.Method == migrate.Rebuild {
		describeRebuild(step, r, opts)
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
