package parse

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// RecordedSuffix ends the id of each run that exec has begun.
const RecordedSuffix = "-exec"

// clockLayouts are those in which drivers write the present time, in its zone or without one.
var clockLayouts = []string{"2006-01-02 15:04:05.999999999Z07:00", "2006-01-02 15:04:05.999999999Z07", "2006-01-02 15:04:05.999999999"}

// Recording is a transaction, or a statement that cannot be in one, as a framework has sent it to exec.
type Recording struct {
	// Begin opens it. It is "" for a statement by itself.
	Begin string
	// Settings give a new session those of the framework's.
	Settings   []string
	Statements []Recorded
}

// Recorded is one statement, without parameters.
type Recorded struct {
	SQL string
	// Answer is what the framework has been told, if the commit must find the same.
	Answer *postgres.Answer
}

// script makes one unit of a recording. Its digest is the same when the framework sends the migration again.
func (r *Recording) script() (*Script, error) {
	u := unit{begin: r.Begin}
	for _, sql := range r.Settings {
		st, err := parseRecorded(sql, "the session's settings")
		if err != nil {
			return nil, err
		}
		u.statements = append(u.statements, st)
	}
	var shown []string
	for i, recorded := range r.Statements {
		st, err := parseRecorded(recorded.SQL, fmt.Sprint("statement ", i+1))
		if err != nil {
			return nil, err
		}
		st.Answer = recorded.Answer
		u.statements = append(u.statements, st)
		shown = append(shown, st.Shown)
	}
	units := []unit{u}
	if r.Begin == "" { // a statement by itself comes after the transaction of its settings
		settings, last := u.statements[:len(r.Settings)], u.statements[len(r.Settings):]
		units = append(appendWritten(nil, &unit{statements: settings}), unit{statements: last})
	}
	s := &Script{units: units}
	digest := sha256.New()
	for i, u := range units {
		for _, st := range u.statements {
			fmt.Fprint(digest, Gist(st, time.Now()), ";")
		}
		s.summaries = append(s.summaries, migrate.Statement{
			Origin:     "the migration",
			SQL:        strings.Join(shown, "; "),
			Digest:     fmt.Sprintf("%x%s", digest.Sum(nil), RecordedSuffix),
			EndsSource: i == len(units)-1,
		})
	}
	return s, nil
}

func parseRecorded(sql, origin string) (syntax.Statement, error) {
	statements, err := new(syntax.Parser).ParseFile(origin, sql)
	if err != nil {
		return syntax.Statement{}, err
	}
	statements[0].Origin = origin
	return statements[0], nil
}

// Gist is what must be the same in a statement for the work that was prepared with it to serve again.
// A query and an INSERT only run in the commit, so their values may differ. So may the time of day in any statement.
func Gist(st syntax.Statement, now time.Time) string {
	insert := st.Node.GetInsertStmt()
	switch {
	case st.Kind() == syntax.Setting:
	case insert != nil:
		return "insert " + syntax.Written(insert.Relation)
	case st.Node.GetSelectStmt() != nil:
		return "select"
	}
	tokens := strings.Split(st.Normalized, "\x00")
	for i, token := range tokens {
		if isClock(token, now) {
			tokens[i] = "now"
		}
	}
	return strings.Join(tokens, "\x00")
}

// isClock reports whether a string constant has a fraction of a second, and is the present time in some zone.
func isClock(constant string, now time.Time) bool {
	if !strings.HasSuffix(constant, "'") || !strings.Contains(constant, ".") {
		return false
	}
	text := strings.Replace(strings.Trim(constant, "Ee'"), "T", " ", 1)
	for _, layout := range clockLayouts {
		at, err := time.Parse(layout, text)
		if err == nil {
			return now.Sub(at).Abs() < 24*time.Hour
		}
	}
	return false
}
