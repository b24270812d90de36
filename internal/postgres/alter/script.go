package alter

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// script implements migrate.Script.
type script struct {
	*Server
	units      []unit
	statements []migrate.Statement // one for each unit
	// stream is set for a subscriber's script that takes effect in the stream, and not by a commit of its own.
	stream *streamed
}

// unit is one statement, or the inside of a written BEGIN ... COMMIT.
type unit struct {
	parts []part
	// begin is the written BEGIN, if there is one.
	begin string
	// joined says that it is in one transaction with the next, unless --split is given.
	joined bool
	// newSession says that the temporary tables of earlier units are gone.
	newSession bool
}

type part struct {
	syntax.Statement
	origin string
}

// Load implements migrate.Database.
func (s *Server) Load(ctx context.Context, sources []migrate.Source) (migrate.Script, error) {
	return s.load(ctx, sources)
}

func (s *Server) load(ctx context.Context, sources []migrate.Source) (*script, error) {
	sc := &script{Server: s}
	digest := sha256.New()
	for _, source := range sources {
		fmt.Fprint(digest, source.Salt)
		statements, err := syntax.Parse(source.Text)
		if err != nil {
			return nil, fmt.Errorf("%s:%w", source.Name, err)
		}
		units, err := group(source.Name, statements)
		if err != nil {
			return nil, err
		}
		for i, u := range units {
			u.newSession = source.NewSession && i == 0
			var shown []string
			for _, p := range u.parts {
				fmt.Fprint(digest, p.Essence, ";")
				shown = append(shown, p.Shown)
			}
			sc.units, sc.statements = append(sc.units, u), append(sc.statements, migrate.Statement{
				Origin: u.parts[0].origin, SQL: strings.Join(shown, "; "), Digest: fmt.Sprintf("%x", digest.Sum(nil)), EndsSource: i == len(units)-1,
			})
		}
	}
	if len(sc.units) == 0 {
		return nil, migrate.ErrEmpty
	}
	return sc, sc.eachPart(ctx, len(sc.units), func(conn *pgx.Conn, i int, p part) (err error) {
		if table := p.Altered(); table != nil && sc.statements[i].Table == "" {
			err = conn.QueryRow(ctx, `SELECT coalesce((SELECT n.nspname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
				WHERE c.oid = to_regclass($1)), nullif($2, ''), current_schema(), '') || '.' || $3`, syntax.Written(table), table.Schemaname, table.Relname).Scan(&sc.statements[i].Table)
		}
		return postgres.Explained(err)
	})
}

// EndsInside implements migrate.Enclosure.
func (s *Server) EndsInside(_ context.Context, sql string) (bool, error) {
	return syntax.EndsInside(sql), nil
}

// group makes the units of one file. The file is one transaction, unless it has its own, or a
// statement that cannot be in one.
func group(name string, statements []syntax.Statement) ([]unit, error) {
	var units []unit
	var open *unit
	whole := true
	for _, st := range statements {
		p := part{st, fmt.Sprintf("%s:%d", name, st.Line)}
		switch kind := st.Kind(); {
		case kind == syntax.Unsupported:
			return nil, fmt.Errorf("%s: instep cannot run %s exactly once; take it out of the script", p.origin, migrate.Abridge(p.Shown))
		case kind == syntax.Begin && open == nil:
			open, whole = &unit{begin: st.SQL}, false
		case kind == syntax.Commit && open != nil:
			if len(open.parts) > 0 {
				units = append(units, *open)
			}
			open = nil
		case kind == syntax.Begin || kind == syntax.Commit: // the server only warns
		case kind == syntax.Alone && open != nil:
			return nil, fmt.Errorf("%s: %s cannot run inside BEGIN ... COMMIT", p.origin, migrate.Abridge(p.Shown))
		case open != nil:
			open.parts = append(open.parts, p)
		default:
			units, whole = append(units, unit{parts: []part{p}}), whole && kind != syntax.Alone
		}
	}
	if open != nil {
		return nil, fmt.Errorf("%s: a BEGIN has no COMMIT", name)
	}
	for i := range units {
		units[i].joined = whole && i < len(units)-1
	}
	return units, nil
}

// Statements implements migrate.Script.
func (sc *script) Statements() []migrate.Statement { return sc.statements }

// settings returns the SETs that are in force after so many units. A local one lasts to the end of
// the file's transaction, even if --split commits that in pieces.
func (sc *script) settings(done int) []string {
	open := done // the first unit of the transaction that is under way
	for open > 0 && sc.units[open-1].joined {
		open--
	}
	var settings []string
	for i, u := range sc.units[:done] {
		for _, p := range u.parts {
			if sql := p.Lasting(); sql != "" && (i >= open || !p.Local()) {
				settings = append(settings, sql)
			}
		}
	}
	return settings
}

// eachPart visits the statements of so many units, in a session that has had the SETs before each.
func (sc *script) eachPart(ctx context.Context, n int, visit func(conn *pgx.Conn, unit int, p part) error) error {
	conn, err := sc.Address.AsUser(ctx, sc.Trace)
	if err != nil {
		return err
	}
	defer closeConn(conn)
	for i, u := range sc.units[:n] {
		for _, p := range u.parts {
			if sql := p.Lasting(); sql != "" {
				_, _ = conn.Exec(ctx, sql) // it may need what the script has yet to make
			} else if err := visit(conn, i, p); err != nil {
				return fmt.Errorf("%s: %w", p.origin, err)
			}
		}
	}
	return nil
}

// Marks implements migrate.Script.
func (sc *script) Marks(ctx context.Context, n int) (migrate.Marks, error) {
	var oids []uint32
	err := sc.eachPart(ctx, n, func(conn *pgx.Conn, _ int, p part) error {
		for _, table := range p.Touched() {
			var oid uint32
			if err := conn.QueryRow(ctx, "SELECT coalesce(to_regclass($1)::oid, 0)", syntax.Written(table)).Scan(&oid); err != nil {
				return err
			} else if !slices.Contains(oids, oid) {
				oids = append(oids, oid)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	rows, _ := sc.pool.Query(ctx, `SELECT c.oid::regclass::text, c.oid::text, md5(concat(
		  (SELECT array_agg((attname, atttypid, atttypmod, attnotnull, atthasdef) ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
		  (SELECT array_agg((conname, pg_get_constraintdef(oid)) ORDER BY conname) FROM pg_constraint WHERE conrelid = c.oid),
		  (SELECT array_agg((adnum, pg_get_expr(adbin, adrelid)) ORDER BY adnum) FROM pg_attrdef WHERE adrelid = c.oid),
		  (SELECT array_agg((pg_get_triggerdef(oid), tgenabled) ORDER BY tgname) FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal),
		  (SELECT array_agg(polname ORDER BY polname) FROM pg_policy WHERE polrelid = c.oid), c.reloptions, c.relreplident, c.relrowsecurity, c.relowner, pg_get_viewdef(c.oid),
		  (SELECT array_agg(indexrelid::regclass::text ORDER BY indexrelid::regclass::text) FROM pg_index WHERE indrelid = c.oid)))
		FROM pg_class c WHERE c.oid = ANY ($1)`, oids) // ForEachRow has the error
	marks := migrate.Marks{}
	var name string
	var mark migrate.Mark
	_, err = pgx.ForEachRow(rows, []any{&name, &mark.Born, &mark.Shape}, func() error {
		marks[name] = mark
		return nil
	})
	return marks, err
}

// transaction is the units that take effect in one commit.
type transaction struct {
	from, to int
	begin    string
	parts    []part
}

func (sc *script) transaction(from int, split bool) transaction {
	t := transaction{from: from, to: from, begin: sc.units[from].begin}
	for joined := true; joined; t.to++ {
		t.parts, joined = append(t.parts, sc.units[t.to].parts...), sc.units[t.to].joined && !split
	}
	return t
}

func (t transaction) changes() bool {
	return slices.ContainsFunc(t.parts, func(p part) bool { return p.Kind() != syntax.Setting })
}
