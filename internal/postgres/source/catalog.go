package source

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/change"
	"instep/internal/check"
	"instep/internal/postgres"
	"instep/internal/postgres/announce"
	"instep/internal/replicate/mask"
	"instep/internal/schema"
)

// catalog reads the wanted tables as they are now, which may be ahead of the stream.
type catalog struct {
	pool     *pgxpool.Pool
	reader   *announce.Reader
	patterns mask.Patterns
	// scanRequests are for the stream's scanner.
	scanRequests chan struct{}
}

func newCatalog(pool *pgxpool.Pool, reader *announce.Reader, patterns mask.Patterns) *catalog {
	return &catalog{pool: pool, reader: reader, patterns: patterns, scanRequests: make(chan struct{}, 1)}
}

// requestScan asks for a scan to be sent down the stream soon. It never blocks.
func (c *catalog) requestScan() {
	select {
	case c.scanRequests <- struct{}{}:
	default:
	}
}

func (c *catalog) wants(name schema.Name) bool {
	ours := name.Schema == postgres.JournalSchema ||
		strings.HasPrefix(name.Schema, postgres.WorkPrefix) || strings.HasPrefix(name.Schema, postgres.CopyPrefix)
	return name.Schema != "information_schema" && !ours && c.patterns.Match(name)
}

// has reports whether a table has the name. A partition is no table of its own.
func (c *catalog) has(ctx context.Context, name schema.Name) (has bool, err error) {
	err = c.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE n.nspname = $1 AND c.relname = $2 AND c.relkind IN ('r', 'p') AND NOT c.relispartition)`, name.Schema, name.Table).Scan(&has)
	return has, err
}

// scan describes the tables that the patterns match, in one snapshot.
func (c *catalog) scan(ctx context.Context) (found *announce.Catalog, err error) {
	err = pgx.BeginTxFunc(ctx, c.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		oids, err := c.wantedOIDs(ctx, tx)
		if err != nil {
			return err
		}
		found, err = c.reader.ReadCatalog(ctx, tx, oids)
		return err
	})
	return found, err
}

func (c *catalog) wantedOIDs(ctx context.Context, tx pgx.Tx) ([]uint32, error) {
	rows, _ := tx.Query(ctx, `SELECT c.oid, n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.oid >= 16384`) // ForEachRow has the error
	var oid uint32
	var name schema.Name
	oids := []uint32{}
	_, err := pgx.ForEachRow(rows, []any{&oid, &name.Schema, &name.Table}, func() error {
		if c.wants(name) {
			oids = append(oids, oid)
		}
		return nil
	})
	return oids, err
}

// covered are the wanted tables, without those that the user's own publications leave out.
func (c *catalog) covered(ctx context.Context) ([]*announce.Description, error) {
	found, err := c.scan(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(found.Tables, func(d *announce.Description) bool { return !c.reader.Covers(d) }), nil
}

func (c *catalog) definitions(ctx context.Context) ([]change.Definition, error) {
	tables, err := c.covered(ctx)
	var definitions []change.Definition
	for _, d := range tables {
		definitions = append(definitions, change.Definition{Table: c.reader.Table(d), Problem: c.reader.Problem(d)})
	}
	return definitions, err
}

// findings returns the covered tables, and a finding for each that cannot be followed.
func (c *catalog) findings(ctx context.Context) (oids []uint32, findings []check.Finding, err error) {
	tables, err := c.covered(ctx)
	for _, d := range tables {
		oids = append(oids, d.OID)
		if problem, advice, _ := strings.Cut(c.reader.Problem(d), "; "); problem != "" {
			findings = append(findings, check.Finding{Name: "table " + d.FullName().String(), Problem: problem, Advice: advice})
		}
	}
	return oids, findings, err
}

// stillHasColumns reports whether a table's columns have the ids and names now that a description gives them.
func (c *catalog) stillHasColumns(ctx context.Context, d *announce.Description) (bool, error) {
	now, err := c.reader.ReadCatalog(ctx, c.pool, []uint32{d.OID})
	if err != nil || len(now.Tables) == 0 {
		return false, err
	}
	return slices.EqualFunc(now.Tables[0].Columns, d.Columns, func(a, b announce.Column) bool { return a.ID == b.ID && a.Name == b.Name }), nil
}
