package recorder

import (
	"cmp"
	"slices"
	"strings"

	"instep/internal/postgres"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/syntax"
)

// maxRecord is about the most memory that a transaction's record takes. A longer one cannot be replayed.
const maxRecord = 256 << 20

// entry is a statement that has succeeded.
type entry struct {
	// sent is the statement as the client has sent it. In query its parameters may have been written out.
	sent, query query.Query
	// answer is what a replay must give. It is nil for DDL, and for DML whose answer does not count.
	answer *postgres.Answer
	// deferred says that it is DML which has been answered without being run, and isBulk that it is about many rows.
	deferred, isBulk bool
	// pins are the values that its defaults have generated, or nil.
	pins *pins
}

// replayed returns the statement that has the entry's effect again.
func (e entry) replayed() (query.Query, error) {
	if e.pins == nil {
		return e.query, nil
	}
	return e.query.WithTree(e.pins.writtenInto(e.query.Statement))
}

type savepoint struct {
	name string
	// entries counts those up to its own.
	entries int
}

// record is what a transaction has done, less what it has rolled back to a savepoint.
type record struct {
	entries    []entry
	savepoints []savepoint
	size       int
	// gap says why the transaction cannot be replayed, or is "".
	gap string
}

func (r *record) add(e entry) {
	r.size += e.query.Size()
	switch {
	case r.size > maxRecord:
		r.abandon("it is too long to be recorded")
	case r.gap == "":
		r.entries = append(r.entries, e)
	}
}

// whyOnce says why a transaction cannot be replayed once a statement has run in it, or returns "". A replay
// draws no pinned id from its sequence, and draws all others again. An advisory lock would wait for the client's own.
func whyOnce(q query.Query) string {
	st := q.Statement
	sql := strings.ToLower(st.SQL)
	calls := func(name string) bool { return strings.Contains(sql, name) && syntax.MentionsCall(st.SQL, name) }
	runs := q.Class == query.Rows || q.Class == query.Catalog || st.RunsCode()
	switch {
	case q.Class == query.Stream:
		return "it has used COPY, a cursor or a prepared statement"
	case q.Class == query.Definition && restartsSequence(st), runs && (calls("setval") || calls("currval") || calls("lastval")):
		return "it has set a sequence, or read its last value"
	case runs && st.Node.GetSelectStmt() == nil && calls("nextval"):
		return "it has written values from nextval"
	case runs && (calls("pg_advisory_lock") || calls("pg_advisory_xact_lock")):
		return "it has taken an advisory lock among other work"
	}
	return ""
}

func (r *record) abandon(why string) {
	r.gap = cmp.Or(r.gap, why)
	r.entries = nil
}

// find returns the place of the last savepoint of a name, or -1.
func (r *record) find(name string) int {
	for i, s := range slices.Backward(r.savepoints) {
		if s.name == name {
			return i
		}
	}
	return -1
}

// save takes a SAVEPOINT.
func (r *record) save(q query.Query, name string) {
	r.add(entry{query: q})
	r.savepoints = append(r.savepoints, savepoint{name: name, entries: len(r.entries)})
}

// release takes a RELEASE of the savepoint at a place.
func (r *record) release(q query.Query, place int) {
	r.add(entry{query: q})
	r.savepoints = r.savepoints[:place]
}

// rewind takes a ROLLBACK TO the savepoint at a place.
func (r *record) rewind(place int) {
	r.savepoints = r.savepoints[:place+1]
	kept := min(r.savepoints[place].entries, len(r.entries))
	for _, e := range r.entries[kept:] {
		r.size -= e.query.Size()
	}
	r.entries = slices.Delete(r.entries, kept, len(r.entries))
}

// queries returns the statements as they were sent, without those of savepoints.
func (r *record) queries() (queries []query.Query) {
	for _, e := range r.entries {
		if e.query.Class != query.Transaction {
			queries = append(queries, e.sent)
		}
	}
	return queries
}

func (r *record) has(class query.Class) bool {
	return slices.ContainsFunc(r.entries, func(e entry) bool { return e.query.Class == class })
}

// listener is an Output that passes everything on, and notes the answer.
type listener struct {
	query.Output // embedded, to pass the rest of the interface on
	answer       *postgres.Answer
}

func listen(q query.Query, out query.Output) listener {
	return listener{Output: out, answer: &postgres.Answer{Formats: q.Formats}}
}

func (l listener) Row(values [][]byte) error {
	l.answer.AddRow(values)
	return l.Output.Row(values)
}
