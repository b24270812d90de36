package syntax

import (
	"slices"
	"strings"
)

// Kind says how a statement behaves with respect to transactions and sessions.
type Kind uint8

// The kinds of statement.
const (
	Opaque    Kind = iota // CALL, EXECUTE: may do anything
	DML                   // can share a transaction
	DDL                   // commits by itself
	Session               // changes only its own session
	Begin                 // opens a transaction
	Finish                // COMMIT or ROLLBACK
	Locking               // LOCK TABLES or UNLOCK TABLES
	Unhandled             // leaves the session in a state that instep cannot journal through
)

// KindOf classifies a statement.
func KindOf(ts Tokens) Kind {
	first := ts.At(0)
	switch {
	case first.IsAny("LOCK", "UNLOCK") && ts.At(1).IsAny("TABLE", "TABLES"):
		return Locking
	case first.Is("FLUSH") && (ts.Find("WITH", "READ", "LOCK") > 0 || ts.Find("FOR", "EXPORT") > 0):
		return Unhandled
	case first.IsAny("LOCK", "UNLOCK", "XA", "HANDLER"), first.IsAny("COMMIT", "ROLLBACK") && ts.Contains("CHAIN", "RELEASE"):
		return Unhandled
	case IsCall(ts):
		return Opaque
	case first.Is("BEGIN"), ts.HasPrefix("START", "TRANSACTION"):
		return Begin
	case first.Is("COMMIT"), first.Is("ROLLBACK") && !ts.Contains("TO"):
		return Finish
	case first.IsAny("INSERT", "UPDATE", "DELETE", "REPLACE", "SELECT", "WITH", "DO", "LOAD", "TABLE", "VALUES", "(",
		"SHOW", "EXPLAIN", "DESCRIBE", "DESC", "SAVEPOINT", "RELEASE", "ROLLBACK"):
		return DML
	case ts.HasPrefix("SET", "STATEMENT") && ts.Find("FOR") > 0:
		if KindOf(ts[ts.Find("FOR")+1:]) == DML {
			return DML
		}
		return Unhandled
	case first.Is("SET"):
		return kindOfSet(ts)
	case first.IsAny("USE", "PREPARE", "DEALLOCATE"), ts.HasPrefix("DROP", "PREPARE"):
		return Session
	case IsTemporary(ts):
		return Opaque
	case first.IsAny("CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "ANALYZE", "OPTIMIZE", "REPAIR", "CHECK", "GRANT", "REVOKE", "FLUSH"):
		return DDL
	}
	return Opaque
}

func kindOfSet(ts Tokens) Kind {
	for _, item := range ts.From(1).List() {
		target := item.Skip("SESSION").Skip("LOCAL").At(0)
		scope, _, _ := strings.Cut(strings.ToLower(target.Text), ".")
		switch {
		case setsAutocommit(item), item.HasPrefix("TRANSACTION"):
			return Unhandled
		case target.IsAny("GLOBAL", "PERSIST", "PERSIST_ONLY", "PASSWORD", "DEFAULT"),
			slices.Contains([]string{"@@global", "@@persist", "@@persist_only"}, scope):
			return DDL
		}
	}
	return Session
}

// setsAutocommit reports whether an assignment of a SET is to the session's autocommit.
func setsAutocommit(item Tokens) bool {
	target := item.Skip("SESSION").Skip("LOCAL").At(0)
	if target.Kind == QuotedName {
		return strings.EqualFold(target.Value(), "autocommit")
	}
	return target.IsAny("autocommit", "@@autocommit", "@@session.autocommit", "@@local.autocommit")
}

// CutAutocommit takes the assignments to the session's autocommit out of a SET. The rest is "" if there are no others.
func CutAutocommit(ts Tokens) (rest string, found bool) {
	if !ts.HasPrefix("SET") || ts.HasPrefix("SET", "STATEMENT") || kindOfSet(ts) != Unhandled {
		return "", false
	}
	var others []string
	for _, item := range ts[1:].List() {
		if setsAutocommit(item) {
			found = true
		} else {
			others = append(others, item.String())
		}
	}
	if len(others) == 0 {
		return "", found
	}
	return "SET " + strings.Join(others, ", "), found
}

// IsCall reports whether the statement runs a program: a procedure, or one of MariaDB's compound statements.
func IsCall(ts Tokens) bool {
	return ts.At(0).IsAny("CALL", "IF", "CASE", "LOOP", "WHILE", "REPEAT", "FOR") || ts.HasPrefix("BEGIN", "NOT", "ATOMIC")
}

// IsMaintenance reports whether the statement analyzes, checks, optimizes or repairs tables or
// partitions. Such a statement is safe to repeat, and reports a failure in its rows, not as an error.
func IsMaintenance(ts Tokens) bool {
	return slices.ContainsFunc([]string{"ANALYZE", "CHECK", "OPTIMIZE", "REPAIR"}, func(verb string) bool {
		ofTables := ts.HasPrefix(verb) && ts.From(1).Skip("NO_WRITE_TO_BINLOG").Skip("LOCAL").At(0).IsAny("TABLE", "TABLES", "VIEW")
		return ofTables || ts.HasPrefix("ALTER") && !IsStoredProgram(ts) && ts.Find(verb, "PARTITION") >= 0
	})
}

// TogglesKeys reports whether the statement is a dump's ALTER TABLE ... DISABLE KEYS or ENABLE KEYS, which InnoDB ignores.
func TogglesKeys(ts Tokens) bool {
	_, length := ts.From(2).Name("")
	clause := ts.From(2 + length)
	return ts.HasPrefix("ALTER", "TABLE") && len(clause) == 2 && clause[0].IsAny("DISABLE", "ENABLE") && clause[1].Is("KEYS")
}

// IsTemporary reports whether the statement creates or drops a temporary table.
func IsTemporary(ts Tokens) bool { return ts.At(0).IsAny("CREATE", "DROP") && ts.At(1).Is("TEMPORARY") }

// SetsOnlyUserVars reports whether the statement is a SET that assigns nothing but @variables.
func SetsOnlyUserVars(ts Tokens) bool {
	return ts.At(0).Is("SET") && !slices.ContainsFunc(ts[1:].List(), func(item Tokens) bool { return item.At(0).Kind != UserVar })
}

// Object is a schema object that a DDL statement makes, changes or removes.
type Object struct {
	// Type is the word that SHOW CREATE takes: TABLE, VIEW, TRIGGER, PROCEDURE, FUNCTION, EVENT or DATABASE.
	Type string `json:"type"`
	Name Name   `json:"name"` // for a DATABASE only Schema is set
}

// objectType finds the keyword that says what a CREATE, ALTER or DROP is about.
func objectType(ts Tokens) (word string, at int) {
	if !ts.At(0).IsAny("CREATE", "ALTER", "DROP") {
		return "", 0
	}
	for i, t := range ts {
		if ts.At(i - 1).Is("=") {
			continue // a DEFINER named like a keyword
		}
		for _, word := range []string{"TABLE", "TABLES", "INDEX", "VIEW", "TRIGGER", "PROCEDURE", "FUNCTION", "EVENT",
			"DATABASE", "SCHEMA", "USER", "ROLE", "TABLESPACE", "SERVER"} {
			if t.Is(word) {
				return word, i
			}
		}
	}
	return "", 0
}

// IsStoredProgram reports whether the statement defines a trigger, routine or event, whose
// body may hold semicolons.
func IsStoredProgram(ts Tokens) bool {
	word, _ := objectType(ts)
	return !ts.At(0).Is("DROP") && slices.Contains([]string{"TRIGGER", "PROCEDURE", "FUNCTION", "EVENT"}, word)
}

// Objects returns what a DDL statement makes, changes or removes.
func Objects(ts Tokens, schema string) []Object {
	var objects []Object
	written, _ := TableRefs(ts, schema)
	for _, ref := range written {
		objects = append(objects, Object{"TABLE", ref.Name})
	}
	word, at := objectType(ts)
	rest := ts.From(at+1).Skip("IF", "EXISTS").Skip("IF", "NOT", "EXISTS")
	switch word {
	case "DATABASE", "SCHEMA":
		objects = append(objects, Object{"DATABASE", Name{Schema: rest.At(0).Value()}})
	case "VIEW", "TRIGGER", "PROCEDURE", "FUNCTION", "EVENT":
		name, _ := rest.Name(schema)
		objects = append(objects, Object{word, name})
	}
	return objects
}

// TableRefs finds the tables in a statement that creates, alters, renames, truncates or drops
// tables: those that it changes, and, in order, all that it names outside a query.
func TableRefs(ts Tokens, schema string) (written, all []Ref) {
	word, at := objectType(ts)
	at = len(ts) - len(ts.From(at+1).Skip("IF", "EXISTS").Skip("IF", "NOT", "EXISTS"))
	switch {
	case ts.HasPrefix("TRUNCATE"):
		written = []Ref{ts.refAt(len(ts)-len(ts[1:].Skip("TABLE")), schema)}
	case ts.HasPrefix("RENAME") && ts.At(1).IsAny("TABLE", "TABLES"):
		written = ts.refList(len(ts)-len(ts[2:].Skip("IF", "EXISTS")), schema)
	case word == "INDEX":
		written = []Ref{ts.refAt(ts.Find("ON")+1, schema)}
	case word != "TABLE" && word != "TABLES":
	case ts.HasPrefix("DROP"):
		written = ts.refList(at, schema)
	default:
		return tableDefinitionRefs(ts, ts.refAt(at, schema), schema)
	}
	return written, written
}

// refList reads names separated by commas or TO. On MariaDB a lock timeout may follow a name.
func (ts Tokens) refList(at int, schema string) []Ref {
	var refs []Ref
	for {
		ref := ts.refAt(at, schema)
		refs = append(refs, ref)
		rest := ts.From(ref.to).Skip("NOWAIT")
		if rest.HasPrefix("WAIT") {
			rest = rest.From(2)
		}
		if !rest.At(0).IsAny(",", "TO") {
			return refs
		}
		at = len(ts) - len(rest) + 1
	}
}

func tableDefinitionRefs(ts Tokens, table Ref, schema string) (written, all []Ref) {
	written = []Ref{table}
	all = ts.references(table.Name)
	if like := ts[table.to:].Skip("("); like.HasPrefix("LIKE") {
		all = append(all, ts.refAt(len(ts)-len(like)+1, schema))
	}
	if i := ts.partitionPartner(); i >= 0 {
		written = append(written, ts.refAt(i, schema))
	}
	at := table.to
	for _, clause := range ts[table.to:].List() {
		if target := renameTarget(clause); target != nil {
			written = append(written, ts.refAt(at+len(clause)-len(target), schema))
		}
		at += len(clause) + 1
	}
	all = append(all, written...)
	slices.SortFunc(all, func(a, b Ref) int { return a.at - b.at })
	return written, all
}
