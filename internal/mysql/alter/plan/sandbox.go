package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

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
	// origin, if set, is the sandbox whose copies this one copies in place of the real tables.
	origin *sandbox
}

func openSandbox(ctx context.Context, db *mysql.DB) (*sandbox, error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	b := &sandbox{
		db:     db,
		conn:   conn,
		token:  spec.NewToken(),
		cloned: map[syntax.Name]bool{},
		linked: map[syntax.Name]bool{},
		keys:   map[syntax.Name]bool{},
	}
	if err := b.prepare(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return b, nil
}

// prepare takes the named lock by which other processes know that the scratch schemas are in use.
func (b *sandbox) prepare(ctx context.Context) error {
	if err := b.conn.Prefer(ctx, append(ddl.Lenient(), "sql_log_bin = 0")...); err != nil {
		return err
	}
	if err := mysql.Run(ctx, b.conn, "SET foreign_key_checks = 0; DO GET_LOCK("+mysql.LockName("scratch", b.token)+", 0)"); err != nil {
		return err
	}
	return b.dropAbandoned(ctx)
}

// dropAbandoned drops the scratch schemas of processes that were killed.
func (b *sandbox) dropAbandoned(ctx context.Context) error {
	rows, err := b.db.Query(ctx, fmt.Sprintf("SELECT schema_name FROM information_schema.schemata "+
		"WHERE schema_name REGEXP '^%s[0-9a-f]{%d}_[0-9]+$' "+
		"AND IS_FREE_LOCK(CONCAT('instep.scratch.', SUBSTR(schema_name, %d, %[2]d)))",
		journal.ScratchPrefix, spec.TokenLength, len(journal.ScratchPrefix)+1))
	for _, row := range rows {
		dropErr := mysql.Run(ctx, b.conn, "DROP DATABASE IF EXISTS "+syntax.Ident(row.Text(0)))
		err = errors.Join(err, dropErr)
	}
	return err
}

// close drops the scratch schemas. What it cannot drop, the next sandbox will.
func (b *sandbox) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ddl.CleanupTimeout)
	defer cancel()
	for i := range b.schemas {
		_ = mysql.Run(ctx, b.conn, "DROP DATABASE IF EXISTS "+syntax.Ident(b.scratch(i)))
	}
	b.conn.Close()
}

func (b *sandbox) scratch(i int) string {
	return journal.ScratchPrefix + b.token + "_" + strconv.Itoa(i)
}

// copyOf returns the copy's name for a table that has been cloned.
func (b *sandbox) copyOf(name syntax.Name) syntax.Name {
	return syntax.Name{Schema: b.scratch(slices.Index(b.schemas, b.db.Fold(name).Schema)), Name: name.Name}
}

// withRealNames replaces scratch schemas' names with the real ones.
func (b *sandbox) withRealNames(text string) string {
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
	model := name
	if b.origin != nil {
		if err := b.origin.clone(ctx, name); err != nil {
			return err
		}
		model = b.origin.copyOf(name)
	}
	if !slices.Contains(b.schemas, folded.Schema) {
		b.schemas = append(b.schemas, folded.Schema)
		if err := b.createSchemaLike(ctx, b.copyOf(name).Schema, model.Schema); err != nil {
			return err
		}
	}
	if err := b.createCopy(ctx, name, model); err != nil {
		return fmt.Errorf("cannot make an empty copy of %s: %w", name, err)
	}
	return nil
}

// createCopy does nothing for a table that does not exist.
func (b *sandbox) createCopy(ctx context.Context, name, model syntax.Name) error {
	definition, err := b.db.Definition(ctx, model)
	if mysql.Is(err, mysql.ErMissing...) {
		return nil
	}
	if err != nil {
		return err
	}
	err = mysql.Run(ctx, b.conn, "CREATE TABLE "+b.copyOf(name).SQL()+" LIKE "+model.SQL())
	if mysql.Is(err, mysql.ErMissing...) {
		return nil
	}
	if err != nil || len(definition.Checks) == 0 {
		return err
	}
	return ddl.SetChecks(ctx, b.db, b.conn, b.copyOf(name), definition.Checks)
}

// createSchemaLike creates a schema with another's defaults, or with the server's if there is none.
func (b *sandbox) createSchemaLike(ctx context.Context, name, model string) error {
	rows, err := b.db.Query(ctx, "SELECT default_collation_name FROM information_schema.schemata WHERE schema_name = "+
		syntax.Literal(model))
	if err != nil {
		return err
	}
	sql := "CREATE DATABASE " + syntax.Ident(name)
	if len(rows) > 0 {
		sql += " COLLATE " + syntax.Ident(rows[0].Text(0))
	}
	// Replicas that filter by database go by the default one.
	err = mysql.Run(ctx, b.conn, sql+"; USE "+syntax.Ident(name))
	if mysql.Is(err, mysql.ErDenied...) {
		return fmt.Errorf("cannot create a scratch database: %w\n  instep check --sql prints the GRANT that is missing", err)
	}
	return err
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
	keys, err := b.keysToCopy(ctx, name)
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
		if err := b.clone(ctx, fk.Child); err != nil {
			return err
		}
		if err := b.clone(ctx, fk.Parent); err != nil {
			return err
		}
		fk.Child, fk.Parent = b.copyOf(fk.Child), b.copyOf(fk.Parent)
		missing = append(missing, fk)
	}
	if err := ddl.Send(ctx, b.conn, ddl.AddKeys(missing)...); err != nil {
		return fmt.Errorf("cannot copy the foreign keys of %s: %w", name, b.translate(err))
	}
	return nil
}

// keysToCopy returns the foreign keys at both ends of a table's model, under the real names.
func (b *sandbox) keysToCopy(ctx context.Context, name syntax.Name) ([]mysql.ForeignKey, error) {
	if b.origin == nil {
		return b.db.ForeignKeys(ctx, name)
	}
	if err := b.origin.link(ctx, name); err != nil {
		return nil, err
	}
	t, err := b.origin.table(ctx, name)
	if t == nil {
		return nil, err
	}
	return t.ForeignKeys(), nil
}

// table reads a copy from the catalog, as if it were the real table.
func (b *sandbox) table(ctx context.Context, name syntax.Name) (*mysql.Table, error) {
	t, err := b.db.Table(ctx, b.copyOf(name))
	if err != nil || t == nil {
		return nil, err
	}
	t.Name.Schema = b.withRealNames(t.Name.Schema)
	for _, keys := range [][]mysql.ForeignKey{t.Parents, t.Children} {
		for i := range keys {
			keys[i].Child.Schema = b.withRealNames(keys[i].Child.Schema)
			keys[i].Parent.Schema = b.withRealNames(keys[i].Parent.Schema)
		}
	}
	return t, nil
}

// storage identifies the tables and the indexes in the sandbox. An ALTER that makes a new one has read rows.
type storage struct{ tables, indexes []string }

// storage is empty without the PROCESS privilege.
func (b *sandbox) storage(ctx context.Context) (s storage, err error) {
	rows, err := b.db.Query(ctx, "SELECT table_id, index_id FROM "+b.db.InnoDB("indexes")+" JOIN "+b.db.InnoDB("tables")+" t USING (table_id) "+
		"WHERE t.name LIKE '"+journal.ScratchPrefix+b.token+"%'")
	if mysql.Is(err, mysql.ErDenied...) {
		return s, nil
	}
	for _, row := range rows {
		s.tables = append(s.tables, row.Text(0))
		s.indexes = append(s.indexes, row.Text(1))
	}
	return s, err
}

// workSince says what an ALTER in place has done. Where that cannot be seen, it takes the most.
func (s storage) workSince(old storage) work {
	hasNew := func(now, before []string) bool {
		return slices.ContainsFunc(now, func(id string) bool { return !slices.Contains(before, id) })
	}
	switch {
	case old.tables == nil || hasNew(s.tables, old.tables):
		return rewritesTable
	case hasNew(s.indexes, old.indexes):
		return buildsIndexes
	}
	return noWork
}

// refusal is a server's reason for rejecting a statement, put in terms of the real tables.
type refusal string

func (r refusal) Error() string { return string(r) }

// translate turns the server's refusal of a statement in the sandbox into a refusal.
func (b *sandbox) translate(err error) error {
	if mysql.IsRefusal(err) {
		return mysql.Rewords(refusal(b.withRealNames(mysql.Message(err))), err)
	}
	return err
}

func isRefusal(err error) bool {
	_, ok := errors.AsType[refusal](err)
	return ok
}
