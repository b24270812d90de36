package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/postgres/announce"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// snapshot reads one table in a transaction that holds its lock.
type snapshot struct {
	catalog *catalog
	conn    *pgxpool.Conn
	trace   func(sql string)
	// table is what the reader asked for, and live the table as the transaction has it.
	table *schema.Table
	live  *announce.Description
	// filter is the condition of the publications' row filters.
	filter string
	seen   announce.Snapshot
	taken  time.Time
}

var _ contract.StampedSnapshot = (*snapshot)(nil)

// Open implements contract.Source.
func (s *Source) Open(ctx context.Context, table *schema.Table) (contract.Snapshot, error) {
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	sn := &snapshot{catalog: s.catalog, conn: conn, trace: s.trace, table: table}
	if err := sn.begin(ctx); err != nil {
		sn.Close()
		switch postgres.Code(err) {
		case postgres.LockNotAvailable, postgres.UndefinedTable, postgres.UndefinedSchema:
			return nil, contract.ErrBusy
		}
		return nil, classify(err)
	}
	return sn, nil
}

// begin locks first: a snapshot from before a rewrite or a TRUNCATE finds the table empty. The wait
// is shorter than deadlock_timeout, so no one else is made a victim.
func (sn *snapshot) begin(ctx context.Context) error {
	lineage, err := announce.ReadLineage(ctx, sn.conn)
	if err != nil {
		return err
	}
	before := announce.Description{OID: lineage.OID(sn.table.ID)}
	const nameSQL = "SELECT n.nspname, c.relname, c.relkind = 'p' FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = $1"
	err = sn.conn.QueryRow(ctx, nameSQL, before.OID).Scan(&before.Schema, &before.Name, &before.Partitioned)
	if errors.Is(err, pgx.ErrNoRows) {
		return sn.whyGone(ctx, before.OID)
	}
	if err != nil {
		return err
	}
	_, err = sn.conn.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = '200ms'; "+
		"LOCK TABLE "+before.From()+" IN ACCESS SHARE MODE; SET LOCAL lock_timeout = 0; SET LOCAL enable_seqscan = off")
	if err != nil {
		return err
	}
	c, err := sn.catalog.reader.ReadCatalog(ctx, sn.conn, []uint32{before.OID})
	switch {
	case err != nil:
		return err
	case len(c.Tables) == 0 || c.Tables[0].ID() != sn.table.ID:
		return sn.whyGone(ctx, before.OID)
	case c.Tables[0].FullName() != before.FullName():
		return contract.ErrBusy // we have locked another table
	}
	sn.taken = c.Taken
	sn.seen = c.Snapshot
	sn.live = c.Tables[0]
	return sn.readFilter(ctx)
}

func (sn *snapshot) readFilter(ctx context.Context) error {
	sn.filter = "true"
	if !sn.live.Published() || slices.ContainsFunc(sn.live.Publications, func(m announce.Membership) bool { return m.Filter == "" }) {
		return nil
	}
	return sn.conn.QueryRow(ctx, `SELECT string_agg('(' || pg_get_expr(prqual, prrelid) || ')', ' OR ')
		FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE prrelid = $1 AND pubname = ANY ($2)`,
		sn.live.OID, sn.catalog.reader.Publications).Scan(&sn.filter)
}

// whyGone says why a relation no longer has the table's rows. They may have just moved to its successor.
func (sn *snapshot) whyGone(ctx context.Context, oid uint32) error {
	lineage, err := announce.ReadLineage(ctx, sn.conn)
	if err != nil {
		return err
	}
	if lineage.OID(sn.table.ID) != oid {
		return contract.ErrBusy
	}
	sn.catalog.requestScan()
	return contract.ErrChanged
}

// classify marks an error of the server that concerns one table.
func classify(err error) error {
	switch {
	case postgres.Passing(err):
		return err
	case postgres.Code(err) == postgres.InsufficientPrivilege:
		return contract.Faultf("it cannot be read: %s; instep check --sql prints the grants that are needed", postgres.Message(err))
	case postgres.Code(err) == postgres.BadByteSequence, postgres.Code(err) == postgres.UntranslatableCharacter:
		return contract.Faultf("it holds a value with no form in UTF-8: %s; %s", postgres.Message(err), mendText)
	}
	return contract.Faultf("it cannot be read: %w", err)
}

// Close implements contract.Snapshot.
func (sn *snapshot) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_, _ = sn.conn.Exec(ctx, "ROLLBACK") // the pool discards a connection that is left in a transaction
	sn.conn.Release()
}

// Matches implements contract.Snapshot.
func (sn *snapshot) Matches() bool {
	matches := slices.Equal(sn.table.Key, sn.live.Key) && !slices.ContainsFunc(sn.table.Columns, func(c schema.Column) bool {
		a := sn.live.Column(c.ID)
		return a == nil || a.Form() != c.Form || a.Formula != c.Formula
	})
	if !matches {
		sn.catalog.requestScan()
	}
	return matches
}

// Sees implements contract.Snapshot.
func (sn *snapshot) Sees(xid uint64) bool { return sn.seen.Sees(xid) }

// Wrote implements contract.StampedSnapshot. A row that a subtransaction wrote has another xmin.
func (*snapshot) Wrote(tx, stamp uint64) bool { return uint32(tx) == uint32(stamp) }

// Taken implements contract.StampedSnapshot.
func (sn *snapshot) Taken() time.Time { return sn.taken }

// read runs a query for the table's columns, which the rows' stamp follows if stamped is set.
func (sn *snapshot) read(ctx context.Context, where string, params [][]byte, stamped bool, emit contract.Emit) error {
	columns := make([]string, len(sn.table.Columns))
	for i, c := range sn.table.Columns {
		if a := sn.live.Column(c.ID); a != nil {
			columns[i] = postgres.Ident(a.Name)
		} else {
			columns[i] = "NULL"
		}
	}
	if stamped {
		columns = append(columns, "xmin")
	}
	sql := "SELECT " + strings.Join(columns, ", ") + " FROM " + sn.live.From() + " instep_table WHERE (" + sn.filter + ") AND " + where
	if sn.trace != nil {
		sn.trace(sql)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	result := sn.conn.Conn().PgConn().ExecParams(ctx, sql, params, nil, nil, nil)
	var parser postgres.Parser
	values := make([]schema.Value, len(sn.table.Columns))
	strict := sn.Matches()
	for result.NextRow() {
		var stamp uint64
		texts := result.Values()
		if stamped {
			stamp, _ = strconv.ParseUint(string(texts[len(values)]), 10, 64) // an xid
		}
		err := sn.parse(&parser, texts, values)
		if err != nil && !strict {
			continue // the row does not fit the types that were asked for
		}
		if err == nil {
			err = emit(values, stamp)
		}
		if err != nil {
			cancel()
			_, _ = result.Close() // cancelled
			return err
		}
	}
	_, err := result.Close()
	if class := postgres.Class(err); !strict && (class == postgres.ClassData || class == postgres.ClassIntegrity) {
		return contract.ErrChanged // the key has another type by now
	}
	return classify(err)
}

func (sn *snapshot) parse(parser *postgres.Parser, texts [][]byte, values []schema.Value) (err error) {
	parser.Reset()
	for i := range values {
		values[i] = nil
		if texts[i] != nil {
			values[i], err = parser.Parse(&sn.table.Columns[i].Type, texts[i])
			if err != nil {
				return badValue(sn.table, i, texts[i], err)
			}
		}
	}
	return nil
}

// Lookup implements contract.Snapshot.
func (sn *snapshot) Lookup(ctx context.Context, keys *change.Batch, emit contract.Emit) error {
	if keys.Len() == 0 {
		return nil
	}
	var params [][]byte
	var arrays, names, matches []string
	for n, i := range sn.table.KeyIndexes() {
		c := sn.table.Columns[i]
		a := sn.live.Column(c.ID)
		if a == nil {
			return contract.ErrChanged
		}
		if a.Base == postgres.MoneyOID && c.Type.Kind == schema.Decimal {
			c.Type.Scale = postgres.PrintedMoneyScale
		}
		texts := []byte{}
		for row := range keys.Len() {
			texts = schema.AppendElement(texts, append([]byte{}, c.Type.Format(keys.Columns[i].At(row))...))
		}
		typeName, equals, err := sn.keyType(ctx, a)
		if err != nil {
			return classify(err)
		}
		params = append(params, []byte(schema.Type{Kind: schema.Text, Array: true}.Format(texts)))
		arrays = append(arrays, fmt.Sprintf("$%d::text[]", n+1))
		names = append(names, fmt.Sprint("k", n))
		matches = append(matches, fmt.Sprintf("instep_table.%s::%s %s instep_keys.k%d::%[2]s", postgres.Ident(a.Name), typeName, equals, n))
	}
	where := fmt.Sprintf("EXISTS (SELECT FROM unnest(%s) instep_keys (%s) WHERE %s)",
		strings.Join(arrays, ", "), strings.Join(names, ", "), strings.Join(matches, " AND "))
	return sn.read(ctx, where, params, true, emit)
}

// keyType gives the type in which a key's column is compared, and its = operator. It is the base
// type, because a domain's checks may refuse old values and would run its owner's code. An
// extension's operator is outside our search_path.
func (sn *snapshot) keyType(ctx context.Context, a *announce.Column) (typeName, equals string, err error) {
	if a.Type < postgres.FirstUserOID {
		return a.Native, "=", nil
	}
	err = sn.conn.QueryRow(ctx, `SELECT format_type(t.oid, $2) || CASE WHEN $3 THEN '[]' ELSE '' END, coalesce((
		SELECT format('OPERATOR(%s.=)', oprnamespace::regnamespace) FROM pg_operator
		WHERE oprname = '=' AND oprleft = t.oid AND oprright = t.oid AND oprnamespace = t.typnamespace AND t.typtype = 'b' AND NOT $3), '=')
		FROM pg_type t WHERE t.oid = $1`, a.Base, a.BaseModifier, a.Dimensions > 0).Scan(&typeName, &equals)
	return typeName, equals, err
}
