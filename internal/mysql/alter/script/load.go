package script

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/syntax"
)

// loader builds a Script, one statement after the other.
type loader struct {
	db     *mysql.DB
	parser *parser
	script *Script

	schema string // the default database
	digest string // of all statements so far
	made   *madeTables
	open   *Unit         // the transaction being read
	begun  string        // where it began
	locked *lockedTables // nil outside LOCK TABLES
}

// Load reads the sources. It refuses a statement that the server cannot parse, or that instep cannot run safely.
func Load(ctx context.Context, db *mysql.DB, sources []migrate.Source) (*Script, error) {
	conn, err := OpenDry(ctx, db)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	s := &Script{fold: db.Fold}
	l := &loader{
		db:     db,
		parser: &parser{db: db, conn: conn},
		script: s,
		schema: db.Address.Schema(),
		digest: journal.Digest(db.Address.Schema()),
		made:   newMadeTables(db.Fold),
	}
	if err := l.parser.prepare(ctx); err != nil {
		return nil, err
	}
	for _, source := range sources {
		first := len(s.Units)
		if err := l.load(ctx, source); err != nil {
			return nil, err
		}
		if source.InTransaction {
			l.groupWrites(first)
		}
		if first < len(s.Units) {
			s.Units[first].newSession = source.NewSession
		}
		for i := first; i < len(s.Statements); i++ {
			s.Statements[i].Directives = source.Directives
		}
	}
	if len(s.Units) == 0 {
		return nil, migrate.ErrEmpty
	}
	if err := s.markTemporaries(); err != nil {
		return nil, err
	}
	s.markGuards()
	return s, nil
}

func (l *loader) load(ctx context.Context, source migrate.Source) error {
	if source.Salt != "" {
		l.digest = journal.Digest(l.digest, source.Salt)
	}
	if source.NewSession {
		l.locked = nil
		l.made.session++
	}
	var text textCheck
	splitter := syntax.NewSplitter(source.Text)
	for {
		st, err := l.parser.next(ctx, splitter)
		if errors.Is(err, io.EOF) {
			break
		}
		origin := fmt.Sprintf("%s:%d", source.Name, st.Line)
		if err != nil {
			return fmt.Errorf("%s: %w", origin, err)
		}
		p := Part{Origin: origin, SQL: st.SQL, Kind: syntax.KindOf(st.Tokens), Schema: l.schema, mode: l.parser.mode}
		if err := text.check(p, st.Tokens); err != nil {
			return fmt.Errorf("%s: %w", origin, err)
		}
		if err := l.add(ctx, p, st.Tokens); err != nil {
			return fmt.Errorf("%s: %w", origin, err)
		}
	}
	if l.open != nil && !l.parser.autocommit {
		return fmt.Errorf("%s: autocommit is off, and no COMMIT follows this statement\n  add one, or a client would roll the statement back", l.begun)
	}
	if l.open != nil {
		return fmt.Errorf("%s: this transaction has no COMMIT", l.begun)
	}
	if n := len(l.script.Statements); n > 0 {
		l.script.Statements[n-1].EndsSource = true
	}
	return nil
}

func (l *loader) add(ctx context.Context, p Part, ts syntax.Tokens) error {
	if rest, found := syntax.CutAutocommit(ts); found {
		return l.setAutocommit(ctx, p, ts, rest)
	}
	if err := l.followLocks(p, ts); err != nil {
		return err
	}
	if p.Kind == syntax.Unhandled && ts.HasPrefix("SET", "STATEMENT") {
		return errors.New("instep takes SET STATEMENT only before a query or a write of rows\n" +
			"  put a SET SESSION before the statement instead")
	}
	if p.Kind == syntax.Unhandled {
		return fmt.Errorf("instep cannot record its progress in a session after %s\n"+
			"  remove the statement, and group statements with BEGIN and COMMIT instead", ts[:min(len(ts), 2)])
	}
	// BEGIN and DDL end a transaction, as they would in any client.
	if p.Kind == syntax.Begin || p.Kind == syntax.DDL {
		l.closeTransaction()
	}
	l.addToDigest(ts)

	if p.Kind == syntax.Begin || l.beginsImplicitly(p) {
		l.open = &Unit{Kind: syntax.DML}
		l.begun = p.Origin
	}
	switch {
	case p.Kind == syntax.Begin, p.Kind == syntax.Locking:
	case p.Kind == syntax.Finish:
		if l.open != nil {
			l.open.Rollback = ts.HasPrefix("ROLLBACK")
		}
		l.closeTransaction()
	case l.open != nil:
		l.open.Parts = append(l.open.Parts, p)
	default:
		u, err := l.single(p, ts)
		if err != nil {
			return err
		}
		l.made.follow(p, ts)
		l.finish(u)
	}
	if ts.HasPrefix("USE") {
		l.schema = ts.At(1).Value()
	}
	if p.Kind != syntax.Session {
		return nil
	}
	return l.parser.applySet(ctx, p)
}

func (l *loader) addToDigest(ts syntax.Tokens) {
	texts := []string{l.digest}
	for _, t := range ts {
		texts = append(texts, strings.ReplaceAll(t.Text, "\r\n", "\n")) // a script is the same one with either kind of line end
	}
	l.digest = journal.Digest(texts...)
}

// single makes the unit for a statement outside a transaction.
func (l *loader) single(p Part, ts syntax.Tokens) (Unit, error) {
	written, _ := syntax.TableRefs(ts, p.Schema)
	for _, ref := range written {
		if ref.Name.Schema == "" {
			return Unit{}, errNoDatabase(ref.Name)
		}
	}
	if syntax.TogglesKeys(ts) { // the server takes no ALGORITHM for it, so a rehearsal would call for a rebuild
		return Unit{Parts: []Part{p}, Kind: p.Kind}, nil
	}
	u := Unit{Parts: []Part{p}, Kind: p.Kind, Alter: syntax.ParseAlter(ts, p.Schema, p.mode)}
	if u.Alter != nil {
		if u.Alter.Table.Schema == "" {
			return u, errNoDatabase(u.Alter.Table)
		}
		table, made := l.made.find(u.Alter.Table)
		u.Fresh = made
		if table.temporary {
			u.Alter = nil // it alters a temporary table
			u.Kind = syntax.Opaque
		}
	}
	return u, nil
}

func errNoDatabase(name syntax.Name) error {
	return fmt.Errorf("table %s has no database\n  name one in the target, or write database.%[1]s", name.Name)
}

func (l *loader) closeTransaction() {
	if l.open != nil && len(l.open.Parts) > 0 {
		l.open.Grouped = true
		l.finish(*l.open)
	}
	l.open = nil
}

// groupWrites makes one transaction of a file's units, if they only write rows and set variables. The digest stays the same.
func (l *loader) groupWrites(first int) {
	all := Unit{Kind: syntax.DML, Grouped: true}
	writes := 0
	for _, u := range l.script.Units[first:] {
		sets := u.Kind == syntax.Session && u.Parts[0].Tokens().HasPrefix("SET")
		if u.Grouped || u.LockedAt != "" || u.Kind != syntax.DML && !sets {
			return
		}
		if !sets {
			writes++
		}
		all.Parts = append(all.Parts, u.Parts...)
	}
	if writes < 2 || l.script.Statements[len(l.script.Statements)-1].Digest != l.digest {
		return
	}
	l.script.Units = l.script.Units[:first]
	l.script.Statements = l.script.Statements[:first]
	l.finish(all)
	l.script.Statements[first].EndsSource = true
}

func (l *loader) finish(u Unit) {
	if l.locked != nil && l.locked.live != "" {
		u.LockedAt = l.locked.origin
	}
	u.Advance = journal.Advance{Done: len(l.script.Units) + 1, Digest: l.digest, Changes: u.Kind != syntax.Session, Alters: u.Alter != nil}
	shown := make([]string, len(u.Parts))
	for i, p := range u.Parts {
		shown[i] = strings.ToValidUTF8(syntax.Redact(p.Tokens().String()), "\ufffd")
	}
	st := migrate.Statement{Origin: u.Parts[0].Origin, SQL: strings.Join(shown, "; "), Digest: l.digest}
	if u.Alter != nil {
		st.Table = l.db.Fold(u.Alter.Table).String()
	}
	l.script.Units = append(l.script.Units, u)
	l.script.Statements = append(l.script.Statements, st)
}
