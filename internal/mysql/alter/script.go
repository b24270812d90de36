package alter

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// part is one SQL statement, with the session state that it is read under.
type part struct {
	origin string
	sql    string
	kind   syntax.Kind
	schema string
	mode   syntax.Mode
}

// tokens are not kept, since a script may be mostly data.
func (p part) tokens() syntax.Tokens { return syntax.Lex(p.sql, p.mode) }

// unit is what runs once: one part, or the parts of a written transaction.
type unit struct {
	parts    []part
	kind     syntax.Kind // DML for a transaction
	rollback bool        // the transaction ends in ROLLBACK
	alter    *syntax.Alter
	fresh    bool // the script itself created the table that it alters
	advance  advance
	// needs names a temporary table that an earlier unit made, and that this or a later one uses.
	needs string
	// newSession is set if no earlier unit's temporary table reaches it.
	newSession bool
}

// script implements migrate.Script.
type script struct {
	*Server
	units      []unit
	statements []migrate.Statement
	restored   bool // the user's session is as the finished statements left it
	variables  variables

	nontransactional nontransactional
}

func (s *script) Statements() []migrate.Statement { return s.statements }

// Load implements migrate.Database.
func (s *Server) Load(ctx context.Context, sources []migrate.Source) (migrate.Script, error) {
	conn, err := s.dryConn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	l := &loader{script: &script{Server: s, nontransactional: nontransactional{}}, conn: conn, schema: s.Schema(), made: map[syntax.Name]syntax.Kind{}}
	l.digest = digest(l.schema)
	if err := errors.Join(l.readMode(ctx), l.leaveCatalog(ctx)); err != nil {
		return nil, err
	}
	for _, source := range sources {
		first := len(l.units)
		if err := l.load(ctx, source); err != nil {
			return nil, err
		} else if first < len(l.units) {
			l.units[first].newSession = source.NewSession
		}
	}
	if len(l.units) == 0 {
		return nil, migrate.ErrEmpty
	}
	return l.script, l.traceTemporaries()
}

// traceTemporaries works out which units cannot be resumed, since temporary tables end with their
// session. An ALTER must not be one of them: it may wait for hours, and drop what the table saved.
func (s *script) traceTemporaries() error {
	madeAt := map[string]int{}
	for i, u := range s.units {
		if u.newSession {
			clear(madeAt)
		}
		for _, p := range u.parts {
			if len(madeAt) == 0 && p.kind != syntax.Opaque {
				continue
			}
			ts := p.tokens()
			for _, name := range ts.Names("") {
				if from, ok := madeAt[name.Name]; ok && !ts.HasPrefix("DROP", "TEMPORARY", "TABLE", "IF") {
					for j := from + 1; j <= i; j++ {
						s.units[j].needs = name.Name
					}
				}
			}
			written, _ := syntax.TableRefs(ts, "")
			for _, ref := range written {
				if ts.HasPrefix("CREATE", "TEMPORARY") {
					madeAt[ref.Name.Name] = i
				} else if ts.HasPrefix("DROP") {
					delete(madeAt, ref.Name.Name)
				}
			}
		}
	}
	for _, u := range s.units {
		if u.alter != nil && u.needs != "" {
			return fmt.Errorf("%s: temporary table %s is needed after this statement, and an interruption would lose it\n  make it an ordinary table", u.parts[0].origin, u.needs)
		}
	}
	return nil
}

// dryConn opens a session in which a script's SET statements can be tried without effect.
func (s *Server) dryConn(ctx context.Context) (*mysql.Conn, error) {
	conn, err := s.db.UserConn(ctx)
	if err != nil {
		return nil, err
	}
	// Without some default database the server reports that before it reports a syntax error.
	if err := mysql.Run(ctx, conn, "USE information_schema; SET lock_wait_timeout = 1"); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// trySet gives a dry session the settings of a SET. It passes over anything that computes a user
// variable, which may depend on earlier statements or have effects.
func trySet(ctx context.Context, conn *mysql.Conn, p part) error {
	if p.kind != syntax.Session {
		return nil
	}
	if ts := p.tokens(); !ts.HasPrefix("SET") || syntax.SetsOnlyUserVars(ts) && ts.Contains("(") {
		return nil
	}
	if err := mysql.Run(ctx, conn, p.sql); !mysql.IsRefusal(err) {
		return err
	}
	return nil // it is judged when it runs
}

type loader struct {
	*script
	conn    *mysql.Conn
	schema  string
	mode    syntax.Mode
	digest  string
	made    map[syntax.Name]syntax.Kind // tables that the script creates; Opaque if temporary
	open    *unit                       // the transaction being read
	begun   string                      // where it began
	parseIn string                      // see leaveCatalog
}

func (l *loader) readMode(ctx context.Context) error {
	row, err := mysql.QueryRow(ctx, l.conn, "SELECT @@sql_mode")
	if err == nil {
		l.mode = syntax.ModeOf(row.Text(0), l.db.Version)
		l.mode.MariaDB = l.db.IsMariaDB()
	}
	return err
}

// leaveCatalog gives MariaDB another default database to parse in. In information_schema it stops
// at the first table's name, and so finds neither a syntax error nor a stored program's end.
func (l *loader) leaveCatalog(ctx context.Context) error {
	if !l.db.IsMariaDB() {
		return nil
	}
	if l.parseIn == "" {
		row, err := mysql.QueryRow(ctx, l.db, "SELECT schema_name FROM information_schema.schemata ORDER BY schema_name = "+syntax.Literal(l.Schema())+
			" DESC, schema_name = 'mysql' DESC, schema_name IN ('information_schema', 'performance_schema') LIMIT 1")
		if err != nil {
			return err
		}
		l.parseIn = row.Text(0)
	}
	return mysql.Run(ctx, l.conn, "USE "+syntax.Ident(l.parseIn))
}

func (l *loader) load(ctx context.Context, source migrate.Source) error {
	if source.Salt != "" {
		l.digest = digest(l.digest, source.Salt)
	}
	splitter := syntax.NewSplitter(source.Text)
	for {
		st, err := l.next(ctx, splitter)
		if errors.Is(err, io.EOF) {
			break
		}
		origin := fmt.Sprintf("%s:%d", source.Name, st.Line)
		if err == nil {
			err = l.add(ctx, part{origin, st.SQL, syntax.KindOf(st.Tokens), l.schema, l.mode}, st.Tokens)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", origin, err)
		}
	}
	if l.open != nil {
		return fmt.Errorf("%s: this transaction has no COMMIT", l.begun)
	}
	if n := len(l.statements); n > 0 {
		l.statements[n-1].EndsSource = true
	}
	return nil
}

// next returns a statement whose syntax the server accepts.
func (l *loader) next(ctx context.Context, splitter *syntax.Splitter) (syntax.Statement, error) {
	st, err := splitter.Next(l.mode)
	for err == nil {
		refusal := l.conn.Parse(ctx, st.SQL)
		if !mysql.Is(refusal, mysql.ErSyntax) {
			if mysql.Message(refusal) == "" || mysql.IsDisconnect(refusal) {
				return st, refusal
			}
			return st, nil
		}
		// The server complains "near ''" when a statement ends too soon.
		message := mysql.Message(refusal)
		err = io.EOF
		if syntax.IsStoredProgram(st.Tokens) && strings.Contains(message, "near '' ") {
			st, err = splitter.Extend(st)
		}
		if errors.Is(err, io.EOF) {
			return st, syntaxError(st, message)
		}
	}
	return st, err
}

func syntaxError(st syntax.Statement, message string) error {
	where := "in this statement"
	if _, near, found := strings.Cut(message, "to use near "); found && !syntax.MayHoldPassword(st.SQL) {
		where = "near " + near + " of the statement"
	}
	if slices.ContainsFunc(st.Tokens, func(t syntax.Token) bool {
		return t.Kind == syntax.Word && strings.ContainsFunc(t.Text, unicode.IsSpace)
	}) {
		where += "\n  it has a no-break space, or another that the server takes for a letter: type a plain one"
	}
	return errors.New("the server finds a syntax error " + where)
}

func (l *loader) add(ctx context.Context, p part, ts syntax.Tokens) error {
	if p.kind == syntax.Unhandled && ts.HasPrefix("SET", "STATEMENT") {
		return errors.New("instep takes SET STATEMENT only before a query or a write of rows\n  put a SET SESSION before the statement instead")
	}
	if p.kind == syntax.Unhandled {
		return fmt.Errorf("instep cannot record its progress in a session after %s\n"+
			"  remove the statement, and group statements with BEGIN and COMMIT instead", ts[:min(len(ts), 2)])
	}
	// BEGIN and DDL end a transaction, as they would in any client.
	if p.kind == syntax.Begin || p.kind == syntax.DDL {
		l.closeTransaction()
	}
	texts := []string{l.digest}
	for _, t := range ts {
		texts = append(texts, strings.ReplaceAll(t.Text, "\r\n", "\n")) // a script is the same one with either kind of line end
	}
	l.digest = digest(texts...)

	switch {
	case p.kind == syntax.Begin:
		l.open, l.begun = &unit{kind: syntax.DML}, p.origin
	case p.kind == syntax.Finish:
		if l.open != nil {
			l.open.rollback = ts.HasPrefix("ROLLBACK")
		}
		l.closeTransaction()
	case l.open != nil:
		l.open.parts = append(l.open.parts, p)
	default:
		u, err := l.single(p, ts)
		if err != nil {
			return err
		}
		l.finish(u)
	}
	if ts.HasPrefix("USE") {
		l.schema = ts.At(1).Value()
	}
	if p.kind != syntax.Session {
		return nil
	}
	// A SET may call a function, which must not be found.
	if err := mysql.Run(ctx, l.conn, "USE information_schema"); err != nil {
		return err
	} else if err := trySet(ctx, l.conn, p); err != nil {
		return err
	}
	return errors.Join(l.readMode(ctx), l.leaveCatalog(ctx))
}

func (l *loader) single(p part, ts syntax.Tokens) (unit, error) {
	written, _ := syntax.TableRefs(ts, p.schema)
	for _, ref := range written {
		name := l.db.Fold(ref.Name)
		switch {
		case name.Schema == "":
			return unit{}, errNoDatabase(name)
		case ts.HasPrefix("CREATE") && ts.Find("IF", "NOT", "EXISTS") < 0 && ts.Find("INDEX") < 0:
			l.made[name] = p.kind
		case ts.HasPrefix("DROP") && ts.Find("INDEX") < 0, ts.HasPrefix("RENAME"):
			delete(l.made, name)
		}
	}
	u := unit{parts: []part{p}, kind: p.kind, alter: syntax.ParseAlter(ts, p.schema, p.mode)}
	if u.alter == nil && ts.HasPrefix("OPTIMIZE") {
		return u, errors.New("this could block writes for long\n  write OPTIMIZE TABLE and one table in each statement, and it is done online")
	}
	if u.alter == nil && len(written) > 0 && (ts.HasPrefix("ALTER") || ts.HasPrefix("CREATE", "OR") && ts.Find("TABLE") < 0) {
		return u, errors.New("this has no online form\n  write it without IGNORE, which deletes rows, and without OR REPLACE")
	}
	if u.alter != nil {
		if u.alter.Table.Schema == "" {
			return u, errNoDatabase(u.alter.Table)
		}
		kind, made := l.made[l.db.Fold(u.alter.Table)]
		u.fresh = made
		if made && kind == syntax.Opaque {
			u.alter, u.kind = nil, syntax.Opaque
		}
	}
	return u, nil
}

func errNoDatabase(name syntax.Name) error {
	return fmt.Errorf("table %s has no database\n  name one in the target, or write database.%[1]s", name.Name)
}

func (l *loader) closeTransaction() {
	if l.open != nil && len(l.open.parts) > 0 {
		l.finish(*l.open)
	}
	l.open = nil
}

func (l *loader) finish(u unit) {
	u.advance = advance{Done: len(l.units) + 1, Digest: l.digest, Changes: u.kind != syntax.Session, Alters: u.alter != nil}
	shown := make([]string, len(u.parts))
	for i, p := range u.parts {
		shown[i] = syntax.Redact(p.tokens().String())
	}
	st := migrate.Statement{Origin: u.parts[0].origin, SQL: strings.Join(shown, "; "), Digest: l.digest}
	if u.alter != nil {
		st.Table = l.db.Fold(u.alter.Table).String()
	}
	l.units, l.statements = append(l.units, u), append(l.statements, st)
}
