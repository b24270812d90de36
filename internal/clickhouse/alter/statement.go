package alter

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
)

// evidence is what shows, after a crash, that a statement has run. Its numbers are stored.
type evidence int

const (
	onlyLogged evidence = iota // nothing but the query log
	cataloged                  // a changed definition, or a new mutation
	harmless                   // nothing, and it can run twice
	filling                    // it makes a table and then fills it, so only the query log shows that it has finished
)

// statement is one statement of a script.
type statement struct {
	text   string
	tokens syntax.Tokens
	// table is the one that it alters or mutates, if any. Named are all that it changes.
	table    clickhouse.Name
	tableAt  int // the token at which its name begins
	named    []clickhouse.Name
	commands []syntax.Command // of an ALTER
	evidence evidence
	// sets are the settings of a SET, and settings those of all earlier ones.
	sets, settings []ch.Setting
}

func (s *statement) isSet() bool { return s.tokens.Begins("SET") }

// sent keeps a query's rows on the server, since the driver cannot read every type.
func (s *statement) sent() string {
	if s.tokens.Begins("SELECT", "WITH") && !s.inserts() {
		return "INSERT INTO FUNCTION null() " + s.text
	}
	return s.text
}

func (s *statement) inserts() bool {
	return s.tokens.Begins("INSERT", "WITH") && s.tokens.Index("INSERT INTO") >= 0
}

// fills reports whether a CREATE also writes rows.
func (s *statement) fills() bool {
	ts := s.tokens
	if ts.Begins("CREATE TABLE", "CREATE OR REPLACE TABLE", "REPLACE TABLE") {
		return ts.Index("AS SELECT", "AS WITH", "AS FROM", "AS (", "CLONE AS") >= 0 && ts.Index("EMPTY AS") < 0
	}
	return ts.Begins("CREATE") && ts.Index("POPULATE") >= 0
}

func (s *statement) defines() bool {
	return s.tokens.Begins("CREATE", "DROP", "RENAME", "EXCHANGE", "ATTACH", "DETACH", "REPLACE", "UNDROP")
}

var nouns = []string{"TABLES", "TABLE", "MATERIALIZED VIEW", "VIEW", "DICTIONARIES", "DICTIONARY"}

// readStatement finds what a statement names. A bare name is the given database's.
func readStatement(text string, ts syntax.Tokens, database string) (*statement, error) {
	s := &statement{text: text, tokens: ts}
	after := ts[1:].Skip("OR REPLACE")
	noun := slices.IndexFunc(nouns, func(noun string) bool { return after.Begins(noun) })
	if noun >= 0 {
		after = after.Skip(nouns[noun]).Skip("IF NOT EXISTS").Skip("IF EXISTS")
	}
	switch {
	case ts.Begins("USE", "BEGIN", "COMMIT", "ROLLBACK", "START TRANSACTION", "CREATE TEMPORARY", "SET ROLE"):
		return nil, errors.New("each statement runs in a session of its own, so this one would have no effect\n" +
			"  remove it; name the database in the URL, or before each table")
	case s.isSet():
		return s, s.readSet()
	case ts.Begins("ALTER TABLE"):
		s.readAlter(after, database)
	case ts.Begins("DELETE FROM"):
		s.readTable(ts[2:], database)
	case ts.Begins("UPDATE"):
		s.readTable(ts[1:], database)
	case ts.Begins("CREATE INDEX", "DROP INDEX") && ts.Index("ON") > 0:
		s.readTable(ts[ts.Index("ON")+1:], database)
		s.evidence = cataloged
	case s.inserts():
		return s, s.readInsert(ts[ts.Index("INSERT INTO")+2:].Skip("TABLE"), database)
	case ts.Begins("TRUNCATE") && !ts.Begins("TRUNCATE DATABASE", "TRUNCATE ALL"):
		s.readNames(after.Skip("IF EXISTS"), database)
	case s.defines() && noun >= 0:
		s.readNames(after, database)
		s.evidence = cataloged
		if s.fills() {
			s.evidence = filling
		}
	case ts.Begins("SELECT", "WITH", "SHOW", "OPTIMIZE", "SYSTEM", "GRANT", "REVOKE", "CHECK"),
		s.defines() && ts.Index("IF NOT EXISTS", "IF EXISTS", "OR REPLACE") >= 0:
		s.evidence = harmless
	}
	if s.table.Table != "" {
		s.named = append(s.named, s.table)
	}
	return s, nil
}

func (s *statement) readTable(ts syntax.Tokens, database string) (rest syntax.Tokens) {
	s.tableAt = len(s.tokens) - len(ts)
	s.table, rest, _ = ts.Name(database)
	return rest
}

// readInsert refuses rows in a format whose quotes, comments and ends are not those of SQL.
func (s *statement) readInsert(ts syntax.Tokens, database string) error {
	if !ts.Begins("FUNCTION") {
		s.readNames(ts, database)
	}
	_, ts, _ = ts.Name(database)
	at := ts.Index("FORMAT", "VALUES", "SELECT", "WITH")
	format := ts.At(at + 1)
	if ts.At(at).Is("FORMAT") && !format.Is("Values") && !strings.HasPrefix(strings.ToUpper(format.Value), "JSON") {
		return fmt.Errorf("rows in the format %s cannot be told from the SQL around them\n"+
			"  write them as VALUES, or as JSONEachRow", format.Value)
	}
	return nil
}

// readNames reads a name, or several as in a RENAME, an EXCHANGE or a DROP.
func (s *statement) readNames(ts syntax.Tokens, database string) {
	for {
		name, rest, found := ts.Name(database)
		if found {
			s.named = append(s.named, name)
		}
		if !found || !rest.Begins(",", "TO", "AND") || s.tokens.Begins("CREATE") {
			return
		}
		ts = rest[1:]
	}
}

func (s *statement) readAlter(ts syntax.Tokens, database string) {
	ts = s.readTable(ts, database)
	if ts.Begins("ON CLUSTER") && len(ts) > 2 {
		ts = ts[3:]
	}
	s.evidence = cataloged
	for _, piece := range ts.Split(",") {
		c := syntax.ReadCommand(piece)
		s.commands = append(s.commands, c)
		if movesParts(c) {
			s.evidence = onlyLogged
		}
	}
}

// movesParts reports whether a command acts on the parts at once, and perhaps on another table or on files.
func movesParts(c syntax.Command) bool {
	return c.Tokens.Begins("ATTACH", "DETACH", "DROP PARTITION", "DROP PART", "DROP DETACHED",
		"MOVE", "REPLACE", "FETCH", "FREEZE", "UNFREEZE", "FORGET")
}

func (s *statement) readSet() error {
	for _, piece := range s.tokens[1:].Split(",") {
		if len(piece) < 3 || !piece[0].IsName() || !piece[1].Is("=") {
			return errors.New("a SET must have the form SET name = value")
		}
		value := piece[2].Value
		if len(piece) > 3 {
			value = s.textOf(piece[2:])
		}
		s.sets = append(s.sets, ch.Setting{Key: piece[0].Value, Value: value, Important: true})
	}
	return nil
}

// textOf returns the text of some of the statement's tokens.
func (s *statement) textOf(ts syntax.Tokens) string {
	if len(ts) == 0 {
		return ""
	}
	start := s.tokens[0].Start
	return s.text[ts[0].Start-start : ts[len(ts)-1].End-start]
}

// drops describes the data that is gone afterwards.
func (s *statement) drops() []string {
	drops := []string{}
	switch {
	case s.tokens.Begins("DELETE"):
		return append(drops, "the rows that it matches")
	case s.tokens.Begins("DROP TABLE", "TRUNCATE", "CREATE OR REPLACE TABLE", "REPLACE TABLE") && len(s.named) > 0:
		for _, name := range s.named {
			drops = append(drops, "every row of "+name.String())
		}
	case s.tokens.Begins("DROP DATABASE", "TRUNCATE"):
		return append(drops, "every row of the database")
	}
	for _, c := range s.commands {
		switch {
		case c.Verb == syntax.Drop:
			drops = append(drops, "column "+c.Column)
		case c.Verb == syntax.Clear:
			drops = append(drops, "the values of column "+c.Column)
		case c.Tokens.Begins("DELETE"):
			drops = append(drops, "the rows that it matches")
		case c.Tokens.Begins("DROP PARTITION", "DROP PART", "DROP DETACHED", "REPLACE PARTITION"):
			drops = append(drops, "the rows of "+s.textOf(c.Tokens[1:]))
		case c.Tokens.Begins("MODIFY TTL", "MATERIALIZE TTL"):
			drops = append(drops, "what the TTL expires")
		}
	}
	return drops
}
