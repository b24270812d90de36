package alter

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

const (
	scratchPrefix = homeSchema + "_scratch_"
	tokenLength   = 8
	// cleanupTimeout bounds tidying that goes on after an interrupt.
	cleanupTimeout = 20 * time.Second
)

func newToken() string {
	b := make([]byte, tokenLength/2)
	_, _ = rand.Read(b) // never fails
	return hex.EncodeToString(b)
}

// sandbox holds empty copies of tables, under their own names and with their own constraints, in
// a scratch schema for each real one. Nothing in it refers to a real table, so nothing done in it
// locks one. It stays out of the binary log if the account may do that.
type sandbox struct {
	db      *mysql.DB
	conn    *mysql.Conn
	token   string
	schemas []string // the real ones, by their scratch schema's number
	cloned  map[syntax.Name]bool
	linked  map[syntax.Name]bool // cloned along with its neighbours and foreign keys
	keys    map[syntax.Name]bool // foreign keys made, by schema and name
}

func openSandbox(ctx context.Context, db *mysql.DB) (*sandbox, error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	b := &sandbox{db: db, conn: conn, token: newToken(), cloned: map[syntax.Name]bool{}, linked: map[syntax.Name]bool{}, keys: map[syntax.Name]bool{}}
	err = errors.Join(
		conn.Prefer(ctx, append(lenient, "sql_log_bin = 0")...),
		mysql.Run(ctx, conn, "SET foreign_key_checks = 0; DO GET_LOCK("+lockName("scratch", b.token)+", 0)"))
	if err == nil {
		err = b.dropAbandoned(ctx)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return b, nil
}

// lenient lets a session make again what already exists, whatever the server's rules for new tables.
var lenient = []string{"innodb_strict_mode = 0", "restrict_fk_on_non_standard_key = 0", "sql_require_primary_key = 0", "sql_generate_invisible_primary_key = 0"}

// dropAbandoned drops the scratch schemas of processes that were killed.
func (b *sandbox) dropAbandoned(ctx context.Context) error {
	rows, err := b.db.Query(ctx, fmt.Sprintf("SELECT schema_name FROM information_schema.schemata WHERE schema_name REGEXP '^%s[0-9a-f]{%d}_[0-9]+$' "+
		"AND IS_FREE_LOCK(CONCAT('instep.scratch.', SUBSTR(schema_name, %d, %[2]d)))", scratchPrefix, tokenLength, len(scratchPrefix)+1))
	for _, row := range rows {
		err = errors.Join(err, mysql.Run(ctx, b.conn, "DROP DATABASE IF EXISTS "+syntax.Ident(row.Text(0))))
	}
	return err
}

// close drops the scratch schemas. What it cannot drop, the next sandbox will.
func (b *sandbox) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	for i := range b.schemas {
		_ = mysql.Run(ctx, b.conn, "DROP DATABASE IF EXISTS "+syntax.Ident(b.scratch(i)))
	}
	b.conn.Close()
}

func (b *sandbox) scratch(i int) string { return scratchPrefix + b.token + "_" + strconv.Itoa(i) }

// inside returns the copy's name for a table that has been cloned.
func (b *sandbox) inside(name syntax.Name) syntax.Name {
	return syntax.Name{Schema: b.scratch(slices.Index(b.schemas, b.db.Fold(name).Schema)), Name: name.Name}
}

// outside replaces scratch schemas' names with the real ones.
func (b *sandbox) outside(text string) string {
	for i, schema := range slices.Backward(b.schemas) {
		text = strings.ReplaceAll(text, b.scratch(i), schema)
	}
	return text
}

// clone copies a table without its foreign keys, unless it has been looked for before.
func (b *sandbox) clone(ctx context.Context, name syntax.Name) error {
	folded := b.db.Fold(name)
	if b.cloned[folded] {
		return nil
	}
	b.cloned[folded] = true
	if !slices.Contains(b.schemas, folded.Schema) {
		b.schemas = append(b.schemas, folded.Schema)
		if err := createSchemaLike(ctx, b.db, b.conn, b.inside(name).Schema, name.Schema); err != nil {
			return err
		}
	}
	definition, err := b.db.Definition(ctx, name)
	if err == nil {
		err = mysql.Run(ctx, b.conn, "CREATE TABLE "+b.inside(name).SQL()+" LIKE "+name.SQL())
	}
	if mysql.Is(err, mysql.ErMissing...) {
		return nil
	}
	if err == nil && len(definition.Checks) > 0 {
		err = setChecks(ctx, b.db, b.conn, b.inside(name), definition.Checks)
	}
	if err != nil {
		return fmt.Errorf("cannot make an empty copy of %s: %w", name, err)
	}
	return nil
}

// link clones a table with the foreign keys at both its ends, and the tables at their other ends.
func (b *sandbox) link(ctx context.Context, name syntax.Name) error {
	if b.linked[b.db.Fold(name)] {
		return nil
	}
	b.linked[b.db.Fold(name)] = true
	if err := b.clone(ctx, name); err != nil {
		return err
	}
	keys, err := b.db.ForeignKeys(ctx, name)
	if err != nil {
		return err
	}
	var missing []mysql.ForeignKey
	for _, fk := range keys {
		id := fk.Child.Sibling(fk.Name)
		if b.keys[id] {
			continue
		}
		b.keys[id] = true
		if err := errors.Join(b.clone(ctx, fk.Child), b.clone(ctx, fk.Parent)); err != nil {
			return err
		}
		fk.Child, fk.Parent = b.inside(fk.Child), b.inside(fk.Parent)
		missing = append(missing, fk)
	}
	if err := runAll(ctx, b.conn, addKeysSQL(missing)...); err != nil {
		return fmt.Errorf("cannot copy the foreign keys of %s: %w", name, b.translate(err))
	}
	return nil
}

// table reads a copy from the catalog, as if it were the real table.
func (b *sandbox) table(ctx context.Context, name syntax.Name) (*mysql.Table, error) {
	t, err := b.db.Table(ctx, b.inside(name))
	if err != nil || t == nil {
		return nil, err
	}
	t.Name.Schema = b.outside(t.Name.Schema)
	for _, keys := range [][]mysql.ForeignKey{t.Parents, t.Children} {
		for i := range keys {
			keys[i].Child.Schema, keys[i].Parent.Schema = b.outside(keys[i].Child.Schema), b.outside(keys[i].Parent.Schema)
		}
	}
	return t, nil
}

// indexIDs identifies the indexes in the sandbox. An ALTER that makes a new one has read rows.
// It returns nil without the PROCESS privilege.
func (b *sandbox) indexIDs(ctx context.Context) ([]string, error) {
	rows, err := b.db.Query(ctx, "SELECT index_id FROM "+b.db.InnoDB("indexes")+" JOIN "+b.db.InnoDB("tables")+" t USING (table_id) "+
		"WHERE t.name LIKE '"+scratchPrefix+b.token+"%'")
	if mysql.Is(err, mysql.ErDenied...) {
		return nil, nil
	}
	var ids []string
	for _, row := range rows {
		ids = append(ids, row.Text(0))
	}
	return ids, err
}

// refusal is a server's reason for rejecting a statement, put in terms of the real tables.
type refusal string

func (r refusal) Error() string { return string(r) }

func (b *sandbox) translate(err error) error {
	if mysql.IsRefusal(err) {
		return refusal(b.outside(mysql.Message(err)))
	}
	return err
}
