package source

import (
	"cmp"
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
	"instep/internal/replicate"
	"instep/internal/schema"
)

// snapshot implements replicate.Witness.
type snapshot struct {
	visibility
	source *Source
	conn   *pgxpool.Conn
	table  *schema.Table
	live   *description
	filter string
	taken  time.Time
}

// Open implements replicate.Source. It locks first: a snapshot from before a rewrite or a TRUNCATE
// finds the table empty. The wait is shorter than deadlock_timeout, so no one else is made a victim.
func (s *Source) Open(ctx context.Context, table *schema.Table) (replicate.Snapshot, error) {
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	sn := &snapshot{source: s, conn: conn, table: table}
	if err := sn.begin(ctx); err != nil {
		sn.Close()
		if code := postgres.Code(err); code == postgres.LockNotAvailable || code == postgres.UndefinedTable || code == postgres.UndefinedSchema {
			return nil, replicate.ErrBusy
		}
		return nil, blame(err)
	}
	return sn, nil
}

func (sn *snapshot) begin(ctx context.Context) error {
	swaps, err := readLineage(ctx, sn.conn)
	if err != nil {
		return err
	}
	before := description{OID: swaps.oidOf(sn.table.ID)}
	err = sn.conn.QueryRow(ctx, "SELECT n.nspname, c.relname, c.relkind = 'p' FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = $1",
		before.OID).Scan(&before.Schema, &before.Name, &before.Partitioned)
	if errors.Is(err, pgx.ErrNoRows) {
		return sn.lost(ctx, before.OID)
	} else if err != nil {
		return err
	}
	if _, err := sn.conn.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = '200ms'; LOCK TABLE "+before.relation()+
		" IN ACCESS SHARE MODE; SET LOCAL lock_timeout = 0; SET LOCAL enable_seqscan = off"); err != nil {
		return err
	}
	c, err := sn.source.describe(ctx, sn.conn, []uint32{before.OID})
	switch {
	case err != nil:
		return err
	case len(c.tables) == 0 || c.tables[0].tableID() != sn.table.ID:
		return sn.lost(ctx, before.OID)
	case c.tables[0].name() != before.name():
		return replicate.ErrBusy // we have locked another table
	}
	sn.taken = c.taken
	sn.visibility = c.snapshot
	sn.live = c.tables[0]
	sn.filter = "true"
	if !sn.live.published() || slices.ContainsFunc(sn.live.Publications, func(m membership) bool { return m.Filter == "" }) {
		return nil
	}
	return sn.conn.QueryRow(ctx, `SELECT string_agg('(' || pg_get_expr(prqual, prrelid) || ')', ' OR ')
		FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE prrelid = $1 AND pubname = ANY ($2)`, before.OID, sn.source.publications()).Scan(&sn.filter)
}

// lost says why a relation no longer has the table's rows. They may have just moved to its heir.
func (sn *snapshot) lost(ctx context.Context, oid uint32) error {
	if swaps, err := readLineage(ctx, sn.conn); err != nil || swaps.oidOf(sn.table.ID) != oid {
		return cmp.Or(err, replicate.ErrBusy)
	}
	sn.source.nudge()
	return replicate.ErrChanged
}

// blame marks an error of the server that concerns one table.
func blame(err error) error {
	switch {
	case postgres.Passing(err):
		return err
	case postgres.Code(err) == postgres.InsufficientPrivilege:
		return replicate.Faultf("it cannot be read: %s; instep check --sql prints the grants that are needed", postgres.Message(err))
	}
	return replicate.Faultf("it cannot be read: %w", err)
}

// Close implements replicate.Snapshot.
func (sn *snapshot) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_, _ = sn.conn.Exec(ctx, "ROLLBACK") // the pool discards a connection that is left in a transaction
	sn.conn.Release()
}

// Matches implements replicate.Snapshot.
func (sn *snapshot) Matches() bool {
	matches := slices.Equal(sn.table.Key, sn.live.Key) && !slices.ContainsFunc(sn.table.Columns, func(c schema.Column) bool {
		a := sn.live.attribute(c.ID)
		return a == nil || a.form() != c.Form || a.Formula != c.Formula
	})
	if !matches {
		sn.source.nudge()
	}
	return matches
}

// Wrote implements replicate.Witness. A row that a subtransaction wrote has another xmin.
func (*snapshot) Wrote(tx, stamp uint64) bool { return uint32(tx) == uint32(stamp) }

// Taken implements replicate.Witness.
func (sn *snapshot) Taken() time.Time { return sn.taken }

// read runs a query for the table's columns, which the rows' stamp follows if stamped is set.
func (sn *snapshot) read(ctx context.Context, where string, params [][]byte, stamped bool, emit replicate.Emit) error {
	columns := make([]string, len(sn.table.Columns))
	for i, c := range sn.table.Columns {
		if a := sn.live.attribute(c.ID); a != nil {
			columns[i] = postgres.Ident(a.Name)
		} else {
			columns[i] = "NULL"
		}
	}
	if stamped {
		columns = append(columns, "xmin")
	}
	sql := "SELECT " + strings.Join(columns, ", ") + " FROM " + sn.live.relation() + " instep_table WHERE (" + sn.filter + ") AND " + where
	if sn.source.Trace != nil {
		sn.source.Trace(sql)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	result := sn.conn.Conn().PgConn().ExecParams(ctx, sql, params, nil, nil, nil)
	var parser postgres.Parser
	values, strict := make([]schema.Value, len(sn.table.Columns)), sn.Matches()
	for result.NextRow() {
		var stamp uint64
		texts := result.Values()
		if stamped {
			stamp, _ = strconv.ParseUint(string(texts[len(values)]), 10, 64) // an xid
		}
		err := sn.parse(&parser, texts, values)
		if err == nil {
			err = emit(values, stamp)
		} else if !strict {
			continue
		}
		if err != nil {
			cancel()
			_, _ = result.Close() // cancelled
			return err
		}
	}
	_, err := result.Close()
	if class := postgres.Class(err); !strict && (class == postgres.ClassData || class == postgres.ClassIntegrity) {
		return replicate.ErrChanged // the key has another type by now
	}
	return blame(err)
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

// Lookup implements replicate.Snapshot.
func (sn *snapshot) Lookup(ctx context.Context, keys *change.Batch, emit replicate.Emit) error {
	if keys.Len() == 0 {
		return nil
	}
	var params [][]byte
	var arrays, names, matches []string
	for n, i := range sn.table.KeyIndexes() {
		c := sn.table.Columns[i]
		a := sn.live.attribute(c.ID)
		if a == nil {
			return replicate.ErrChanged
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
			return blame(err)
		}
		params = append(params, []byte(schema.Type{Kind: schema.Text, Array: true}.Format(texts)))
		arrays, names = append(arrays, fmt.Sprintf("$%d::text[]", n+1)), append(names, fmt.Sprint("k", n))
		matches = append(matches, fmt.Sprintf("instep_table.%s::%s %s instep_keys.k%d::%[2]s", postgres.Ident(a.Name), typeName, equals, n))
	}
	return sn.read(ctx, "EXISTS (SELECT FROM unnest("+strings.Join(arrays, ", ")+") instep_keys ("+strings.Join(names, ", ")+") WHERE "+strings.Join(matches, " AND ")+")",
		params, true, emit)
}

// keyType gives the type in which a key's column is compared, and its = operator. It is the base
// type, because a domain's checks may refuse old values and would run its owner's code. An
// extension's operator is outside our search_path.
func (sn *snapshot) keyType(ctx context.Context, a *attribute) (typeName, equals string, err error) {
	if a.Type < postgres.FirstUserOID {
		return a.Native, "=", nil
	}
	err = sn.conn.QueryRow(ctx, `SELECT format_type(t.oid, $2) || CASE WHEN $3 THEN '[]' ELSE '' END, coalesce((
		SELECT format('OPERATOR(%s.=)', oprnamespace::regnamespace) FROM pg_operator
		WHERE oprname = '=' AND oprleft = t.oid AND oprright = t.oid AND oprnamespace = t.typnamespace AND t.typtype = 'b' AND NOT $3), '=')
		FROM pg_type t WHERE t.oid = $1`, a.Base, a.BaseModifier, a.Dimensions > 0).Scan(&typeName, &equals)
	return typeName, equals, err
}
