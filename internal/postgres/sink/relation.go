package sink

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/schema"
)

//go:embed sql/relation.sql
var relationSQL string

const (
	// briefWaits bounds how long readers queue behind one of our attempts to lock their table.
	briefWaits = "SET LOCAL lock_timeout = '300ms'"
	// vacuumWaits is above the default deadlock_timeout, after which autovacuum gives way.
	vacuumWaits = "SET LOCAL lock_timeout = '2s'"
)

// relation is a table of ours as the catalog has it, with whatever users have added.
type relation struct {
	oid     uint32
	name    schema.Name
	columns []attribute
	keyName string
	key     []keyPart
}

type attribute struct {
	Number    int16  `json:"number"`
	Name      string `json:"name"`
	Type      string `json:"type"`
	NotNull   bool   `json:"not_null"`
	Generated bool   `json:"generated"`
	// Identity says that it is GENERATED ALWAYS AS IDENTITY, which no UPDATE can set.
	Identity bool `json:"identity"`
}

type keyPart struct {
	Number int16 `json:"number"`
	// Equals is the operator of the key's index. An extension's is outside our search_path.
	Equals string `json:"equals"`
}

// describe returns nil if the table is gone or has another name. It is then no longer ours.
func describe(ctx context.Context, q querier, oid uint32, name schema.Name) (*relation, error) {
	r := &relation{oid: oid, name: name}
	err := q.QueryRow(ctx, relationSQL, oid, name.Schema, name.Table).Scan(&r.columns, &r.keyName, &r.key)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return r, err
}

func (r *relation) refresh(ctx context.Context, q querier) error {
	return q.QueryRow(ctx, relationSQL, r.oid, r.name.Schema, r.name.Table).Scan(&r.columns, &r.keyName, &r.key)
}

func (r *relation) String() string { return quoted(r.name) }

func (r *relation) alter(clauses ...string) string {
	return "ALTER TABLE " + r.String() + " " + strings.Join(clauses, ", ")
}

func (r *relation) column(name string) *attribute {
	if i := slices.IndexFunc(r.columns, func(a attribute) bool { return a.Name == name }); i >= 0 {
		return &r.columns[i]
	}
	return nil
}

// equals is the operator for a column of a layout that has the relation's key.
func (r *relation) equals(l *layout, id schema.ColumnID) string {
	if i := slices.Index(l.Table.Key, id); i >= 0 && i < len(r.key) {
		return r.key[i].Equals
	}
	return "="
}

func (r *relation) sameKey(l *layout, left, right func(schema.Column) string) string {
	equal := func(c schema.Column) string { return left(c) + " " + r.equals(l, c.ID) + " " + right(c) }
	return strings.Join(l.key(equal), " AND ")
}

// lock also makes sure that the name, which statements must use, still stands for this table.
func (r *relation) lock(ctx context.Context, q querier, mode string) error {
	tag, err := q.Exec(ctx, fmt.Sprintf("LOCK TABLE ONLY %s IN %s MODE; SELECT WHERE %s::regclass::oid = %d",
		r, mode, postgres.Literal(r.String()), r.oid))
	if err == nil && tag.RowsAffected() == 0 {
		return fmt.Errorf("%s has just been replaced in the copy", r.name)
	}
	return err
}

// lockOutReaders takes ACCESS EXCLUSIVE. It first waits for autovacuum, in a mode that lets them in.
func (r *relation) lockOutReaders(tx transaction) error {
	if err := tx.run(vacuumWaits, "LOCK TABLE ONLY "+r.String()+" IN SHARE UPDATE EXCLUSIVE MODE", briefWaits); err != nil {
		return err
	}
	return r.lock(tx.ctx, tx.conn, "ACCESS EXCLUSIVE")
}

// referenced reports whether a foreign key points at the table.
func (r *relation) referenced(tx transaction) (is bool, err error) {
	err = tx.conn.QueryRow(tx.ctx, "SELECT EXISTS (SELECT FROM pg_constraint WHERE confrelid = $1)", r.oid).Scan(&is)
	return is, err
}

// blockers names the other sessions that have a lock on any of some tables.
func blockers(ctx context.Context, q querier, oids []uint32) (whom string, err error) {
	err = q.QueryRow(ctx, `SELECT coalesce(
		  string_agg(DISTINCT concat('pid ', pid, ' (', concat_ws(', ', usename, nullif(application_name, '')), ')'), ', '),
		  'a session that has gone since')
		FROM pg_locks l LEFT JOIN pg_stat_activity USING (pid)
		WHERE relation = ANY ($1) AND granted AND pid <> pg_backend_pid()
		  AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())`, oids).Scan(&whom)
	return whom, err
}
