package proxy

import (
	"slices"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"instep/internal/migrate"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/syntax"
)

// headTokens are enough to tell what kind a statement is. Only some kinds are lexed whole, since an INSERT may have megabytes.
const headTokens = 12

// statement is one that the child has sent or prepared.
type statement struct {
	// text has the comments before it too, which may be meant for instep.
	text string
	mode syntax.Mode
	// head are its first tokens, after any SET STATEMENT ... FOR.
	head syntax.Tokens
	// schema is the default database, if bound is set. A prepared statement keeps the one that it was prepared in.
	schema string
	bound  bool

	hasParameters bool

	// command runs it on the server, and more says that its query has another after it.
	command []byte
	more    bool
}

func newStatement(text string, mode syntax.Mode) statement {
	st := statement{text: text, mode: mode, head: syntax.LexFirst(text, mode, headTokens)}
	if st.head.HasPrefix("SET", "STATEMENT") {
		st.head = st.tokens()
	}
	return st
}

// tokens returns all of them, without any SET STATEMENT ... FOR and the final semicolon.
func (st statement) tokens() syntax.Tokens {
	ts := syntax.Lex(st.text, st.mode)
	for ts.At(len(ts) - 1).Is(";") {
		ts = ts[:len(ts)-1]
	}
	if ts.HasPrefix("SET", "STATEMENT") {
		return ts[ts.Find("FOR")+1:]
	}
	return ts
}

// shown gives it for people to read.
func (st statement) shown() string {
	const enough = 200
	ts := syntax.LexFirst(st.text, st.mode, enough)
	return migrate.Abridge(strings.ToValidUTF8(syntax.Redact(strings.TrimSuffix(ts.String(), ";")), "\ufffd"))
}

// digest covers its database, its tokens other than computed defaults, and the values of its parameters. Comments may hold the time, or an id of the run.
func (st statement) digest() string {
	texts := []string{st.schema, st.mode.Charset}
	ts := st.tokens()
	for i, t := range ts {
		if isComputedDefault(ts, i) {
			t.Text = "?"
		}
		texts = append(texts, t.Text)
	}
	if st.hasParameters {
		texts = append(texts, string(st.command[min(len(st.command), afterID):]))
	}
	return journal.Digest(texts...)
}

// afterID is the place of the flags in COM_STMT_EXECUTE.
const afterID = 5

// isBinary reports whether its rows are to come in the binary protocol.
func (st statement) isBinary() bool { return st.command[0] == protocol.COM_STMT_EXECUTE }

// isDDL reports whether it commits by itself and takes a metadata lock, or may.
func (st statement) isDDL() bool {
	return st.head.At(0).IsAny("CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "ANALYZE", "OPTIMIZE", "REPAIR", "CHECK", "FLUSH") &&
		syntax.KindOf(st.head) == syntax.DDL && !st.makesTemporary() && (!st.head.HasPrefix("ANALYZE") || syntax.IsMaintenance(st.head))
}

func (st statement) makesTemporary() bool {
	return st.head.HasPrefix("CREATE", "TEMPORARY") || st.head.HasPrefix("CREATE", "OR", "REPLACE", "TEMPORARY")
}

func (st statement) writesRows() bool {
	if st.head.HasPrefix("WITH") {
		ts := st.tokens()
		return ts.Find("UPDATE") >= 0 || ts.Find("DELETE") >= 0
	}
	return st.head.At(0).IsAny("INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD")
}

// readsDiagnostics reports whether it asks about the statement before it, so that instep must send nothing in between.
func (st statement) readsDiagnostics() bool {
	return st.head.HasPrefix("GET") || st.head.At(0).IsAny("SHOW", "SELECT") &&
		st.head.Contains("WARNINGS", "ERRORS", "ROW_COUNT", "@@warning_count", "@@error_count", "@@session.warning_count")
}

// catalogViews are those of information_schema that only DDL changes, statistics aside.
var catalogViews = []string{
	"tables", "columns", "statistics", "key_column_usage", "table_constraints", "referential_constraints", "check_constraints",
	"views", "triggers", "routines", "parameters", "partitions", "events", "schemata",
}

// readsCatalog reports whether it does nothing but give definitions.
func (st statement) readsCatalog() bool {
	switch {
	case st.isBinary() && len(st.command) > afterID && st.command[afterID] != protocol.CURSOR_TYPE_NO_CURSOR:
		return false
	case st.head.HasPrefix("SHOW"):
		subject := st.head[1:].Skip("EXTENDED").Skip("FULL")
		return subject.At(0).IsAny("TABLES", "TABLE", "COLUMNS", "FIELDS", "INDEX", "INDEXES", "KEYS", "TRIGGERS", "CREATE") && !subject.At(1).Is("USER")
	case st.head.At(0).IsAny("DESCRIBE", "DESC"):
		return !st.head.Contains("SELECT", "UPDATE", "DELETE", "INSERT", "ANALYZE")
	case !st.head.At(0).IsAny("SELECT", "WITH", "(") || !strings.Contains(strings.ToLower(st.text), "information_schema"):
		return false
	}
	ts := st.tokens()
	if ts.Contains("INTO", "UPDATE", "DELETE") || slices.ContainsFunc(ts, func(t syntax.Token) bool { return t.Kind == syntax.UserVar }) {
		return false
	}
	return slices.ContainsFunc(ts.Names(""), func(name syntax.Name) bool {
		return strings.EqualFold(name.Schema, "information_schema") && slices.Contains(catalogViews, strings.ToLower(name.Name))
	})
}

// samplesTable reports whether it is SELECT * FROM table LIMIT 1, as text.
func (st statement) samplesTable() bool {
	if !st.head.HasPrefix("SELECT", "*", "FROM") || st.isBinary() {
		return false
	}
	rest := st.head.From(3)
	_, n := rest.Name("")
	rest = rest.From(n)
	return rest.At(0).Is("LIMIT") && rest.At(1).Text == "1" && len(rest.From(2).Skip(";")) == 0
}
