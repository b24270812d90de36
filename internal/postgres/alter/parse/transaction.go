package parse

import (
	"slices"

	"instep/internal/postgres/syntax"
)

// Transaction is the statements that take effect in one commit.
type Transaction struct {
	// From and To count the units that are done before it, and after. Digest covers the script up to To.
	From, To int
	Digest   string
	// ScriptDigest covers the whole script.
	ScriptDigest string
	// Begin is the written BEGIN, or "".
	Begin string
	// Statements are never empty. A statement's place is its index here.
	Statements []syntax.Statement
	// EndsFile says that its file has nothing more to run.
	EndsFile bool
	// AllowBlocking and Batch say that its file has the comment line. The flags of those names are not in them.
	AllowBlocking, Batch bool
}

// Transaction returns the one that follows so many units. With split it is a single unit.
func (s *Script) Transaction(from int, split bool) Transaction {
	last := from
	for s.commitsWithNext(last, split) {
		last++
	}
	return s.Between(from, last+1)
}

// Between returns the transaction that a journal has in flight. It may have been begun with other options,
// or by a release that passed over a COMMIT without a BEGIN.
func (s *Script) Between(from, to int) Transaction {
	last := to - 1
	t := Transaction{
		From:         from,
		To:           to,
		Digest:       s.summaries[last].Digest,
		ScriptDigest: s.summaries[len(s.units)-1].Digest,
		Begin:        s.units[from].begin,
		EndsFile:     s.summaries[last].EndsSource,
	}
	t.AllowBlocking = s.summaries[from].Directives.AllowBlocking
	t.Batch = s.summaries[from].Directives.Batch
	for _, u := range s.units[t.From:t.To] {
		t.Statements = append(t.Statements, u.statements...)
	}
	return t
}

// Origin is the file and line at which it begins.
func (t Transaction) Origin() string { return t.Statements[0].Origin }

// Changes reports whether it does more than change its own session.
func (t Transaction) Changes() bool {
	return slices.ContainsFunc(t.Statements, func(st syntax.Statement) bool { return st.Kind() != syntax.Setting })
}

// AltersTable reports whether it has a statement that --hold applies to.
func (t Transaction) AltersTable() bool {
	return slices.ContainsFunc(t.Statements, func(st syntax.Statement) bool { return st.Altered() != nil })
}

// SettingsBefore returns its own SETs that come before a place, in a form that lasts for a session.
func (t Transaction) SettingsBefore(place int) []string {
	var settings []string
	for _, st := range t.Statements[:place] {
		if sql := st.Lasting(); sql != "" {
			settings = append(settings, sql)
		}
	}
	return settings
}
