package script

import (
	"fmt"

	"instep/internal/mysql/syntax"
)

// LOCK TABLES is never sent. It would hold up the application, and keep the session from writing the
// journal. A dump has it only for speed. A script that needs it to keep others out is refused.

// lockedTables is what a script has done since a LOCK TABLES.
type lockedTables struct {
	origin string
	// live is one of the tables that the script has not made itself, or "".
	live string
	// statements counts those that read or write, and reads says that one of them does more than add listed rows.
	statements int
	reads      bool
}

// followLocks is given every statement. It commits where taking or releasing the locks would.
func (l *loader) followLocks(p Part, ts syntax.Tokens) error {
	switch {
	case p.Kind == syntax.Locking && ts.HasPrefix("LOCK"):
		l.closeTransaction()
		l.locked = &lockedTables{origin: p.Origin, live: l.liveTable(ts[2:], p.Schema)}
	case l.locked == nil:
	case p.Kind == syntax.Locking, p.Kind == syntax.Begin:
		l.closeTransaction()
		l.locked = nil
	default:
		return l.locked.add(p, ts)
	}
	return nil
}

func (l *loader) liveTable(list syntax.Tokens, schema string) string {
	for _, item := range list.List() {
		name, _ := item.Name(schema)
		if !l.made.inSession(name) {
			return name.String()
		}
	}
	return ""
}

func (t *lockedTables) add(p Part, ts syntax.Tokens) error {
	queries := ts.Contains("SELECT")
	if p.Kind == syntax.Finish || p.Kind == syntax.Session && !queries || syntax.TogglesKeys(ts) {
		return nil
	}
	t.statements++
	t.reads = t.reads || queries || !ts.At(0).IsAny("INSERT", "REPLACE") || ts.Contains("TABLE")
	if t.live == "" || t.statements == 1 || !t.reads {
		return nil
	}
	return fmt.Errorf("the LOCK TABLES at %s keeps the application out of %s between this statement and an earlier one, and instep holds no such lock\n"+
		"  remove it; to change rows in one step, write BEGIN and COMMIT, and read with SELECT ... FOR UPDATE", t.origin, t.live)
}
