package plan

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/syntax"
)

// span is the statements on one table that its shadow absorbs, by their places.
type span struct {
	table uint32
	// seal is the first statement that alters the table. Those before start still run as written, on the table itself.
	seal, start, end int
}

// layout says which tables get a shadow. Spans that overlap have one end, and their shadows are swapped in together.
type layout struct {
	spans []span // by their starts
	// prepares says that the transaction has slow work, with or without a shadow.
	prepares bool
}

func (l *layout) tables() (tables []uint32) {
	for _, s := range l.spans {
		tables = append(tables, s.table)
	}
	return tables
}

// absorbs reports whether a shadow takes a statement's place.
func (l *layout) absorbs(f *finding) bool {
	return (f.role == defines || f.role == modifies) &&
		slices.ContainsFunc(l.spans, func(s span) bool { return s.table == f.table && s.start <= f.place && f.place <= s.end })
}

// mustPrepare reports whether the transaction as written would keep a large table locked for long.
func mustPrepare(findings []*finding, opts Options) bool {
	lockedLarge := false
	for _, f := range findings {
		if f.slow || f.isUndecided() || lockedLarge && (f.dml.bulk || f.statement.RunsCode()) || opts.InStream && f.role == modifies {
			return true
		}
		lockedLarge = lockedLarge || f.locks && f.large
	}
	return false
}

// arrange lays a transaction out, or refuses it.
func arrange(findings []*finding, opts Options) (*layout, error) {
	// A large backfill is absorbed too if its table is altered later, since the ALTER would wait behind its rows' locks.
	backfills := func(f *finding) bool {
		alters := func(other *finding) bool { return other.table == f.table && other.role == defines }
		return f.dml.locksManyRows && f.isAbsorbable() && slices.ContainsFunc(findings, alters)
	}
	l := &layout{prepares: mustPrepare(findings, opts) || slices.ContainsFunc(findings, backfills)}
	if !l.prepares {
		return l, nil
	}
	neededUntil := map[uint32]int{}
	for _, f := range findings {
		if err := f.checkBesideSlowWork(); err != nil {
			return nil, err
		}
		for _, table := range f.needs {
			neededUntil[table] = f.place
		}
		if f.role == modifies && (f.dml.bulk || opts.InStream) {
			neededUntil[f.table] = f.place
		}
	}
	for table, until := range neededUntil {
		s, found := spanOf(findings, table, until)
		if !found {
			return nil, movable(findings[until].statement, "it depends on rows that an earlier statement changes")
		}
		l.spans = append(l.spans, s)
	}
	slices.SortFunc(l.spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	joinOverlapping(l.spans)
	if err := l.checkOrder(findings); err != nil {
		return nil, err
	}
	return l, nil
}

func (f *finding) isAbsorbable() bool {
	return f.role == modifies && f.dml.examined && f.dml.obstacle == ""
}

// checkBesideSlowWork refuses a statement that can neither be prepared nor run in a brief commit.
func (f *finding) checkBesideSlowWork() error {
	st := f.statement
	switch {
	case f.failure != nil:
		return notOnline(st, "instep cannot rehearse it, and so cannot tell how long it takes: %v", f.failure)
	case f.refusal != nil:
		return f.refusal
	case st.RunsCode():
		return movable(st, "instep cannot see what its code does, and a large table is changed in the same transaction")
	case st.Blocks() && st.Node.GetLockStmt() == nil:
		return movable(st, "it has no online form, and a large table is changed in the same transaction")
	case st.Node.GetTransactionStmt().GetKind() == pg.TransactionStmtKind_TRANS_STMT_ROLLBACK_TO:
		return notOnline(st, "it takes back statements of a transaction whose slow work is done beforehand")
	case f.dml.bulk && f.role == modifies && f.dml.obstacle != "":
		refusal := movable(st, "it goes through a large table, and cannot be done beforehand, because %s", f.dml.obstacle)
		refusal.MayBatch = true
		refusal.MayPass = f.dml.isRefused
		return refusal
	case f.dml.bulk && f.role != modifies:
		return movable(st, "it goes through many rows, and a large table is changed in the same transaction")
	}
	return nil
}

// spanOf returns the least span that covers a table's work, and all its statements up to a place.
func spanOf(findings []*finding, table uint32, until int) (s span, found bool) {
	s = span{table: table, seal: -1, start: -1, end: -1}
	for _, f := range findings {
		if f.table != table && !slices.Contains(f.repacks, table) {
			continue
		}
		if s.seal < 0 {
			s.seal = f.place
		}
		if s.start < 0 && (f.works || f.reshapes || f.role == modifies) {
			s.start = f.place
		}
		if f.role != attaches && (f.works || f.place <= until) {
			s.end = f.place
		}
	}
	if s.start < 0 || s.start > s.end {
		s.start = s.end
	}
	return s, s.end >= 0
}

// joinOverlapping gives each run of overlapping spans its last end, and seals all its tables by its first start.
func joinOverlapping(spans []span) {
	first := 0
	for i := 1; i < len(spans); i++ {
		if spans[i].start > spans[i-1].end {
			first = i
			continue
		}
		end := max(spans[i].end, spans[i-1].end)
		for j := first; j <= i; j++ {
			spans[j].end = end
		}
		spans[i].seal = min(spans[i].seal, spans[first].start)
	}
}

// meaningSettings change what a statement computes or makes. Slow work is prepared under one set of them.
var meaningSettings = []string{
	"timezone", "time zone", "datestyle", "intervalstyle", "extra_float_digits", "bytea_output", "lc_monetary", "lc_numeric", "lc_time",
	"role", "session authorization", "default_text_search_config", "all",
}

// checkOrder refuses what comes before the last prepared statement, and would change how that is prepared.
func (l *layout) checkOrder(findings []*finding) error {
	first, last := -1, -1
	for _, f := range findings {
		if f.slow || l.absorbs(f) {
			last = f.place
			if first < 0 {
				first = f.place
			}
		}
	}
	for _, s := range l.spans { // a shadow's rows go through the statements before its span too
		first = min(first, s.seal)
	}
	for _, f := range findings[:max(last, 0)] {
		st := f.statement
		if f.dml.calls.Volatile {
			return cutAfter(st, "instep cannot see what its function does, and prepares a later statement before it")
		}
		changesMeaning := slices.ContainsFunc(meaningSettings, func(name string) bool { return syntax.Mentions(st.Shown, name) })
		if st.Kind() == syntax.Setting && f.place > first && changesMeaning {
			refusal := notOnline(st, "it comes between two statements that are prepared under the same settings")
			refusal.WayOut = "if they need not commit together, begin another file with it"
			return refusal
		}
		if st.Node.GetRenameStmt().GetRenameType() == pg.ObjectType_OBJECT_SCHEMA {
			return movable(st, "instep cannot rehearse what follows a schema's new name")
		}
	}
	return nil
}
