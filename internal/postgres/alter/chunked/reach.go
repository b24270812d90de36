package chunked

import (
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// reach collects the tables that a statement reads and changes, also through views, functions, triggers and foreign keys.
// It cannot see into dynamic SQL, or a function in another language than SQL and PL/pgSQL.
type reach struct {
	q       postgres.Querier
	earlier *earlier

	reads   []read
	changes []change
	// perStatement are the triggers that fire once for each chunk.
	perStatement []string
	followed     map[string]bool
}

// read is a table that the statement's own conditions or values depend on.
type read struct {
	table uint32
	name  string
	by    string
	// place is where the statement names it, or nil.
	place *pg.RangeVar
}

// write is what is done to a table's rows.
type write struct {
	table                     uint32
	inserts, updates, deletes bool
	// columns are those that are known to be updated. A trigger's are not.
	columns []string
}

func (w write) touches(columns []string) bool {
	return w.updates && (len(columns) == 0 || firstShared(w.columns, columns) != "")
}

// change is a write, or the check of a foreign key, that the statement sets off.
type change struct {
	table uint32
	by    string
	// key is the foreign key that does it, and action what that does. Direct says that its parent is the statement's table.
	key    *foreignKey
	action string
	direct bool
}

func (c change) onlyChecks() bool { return c.action == noAction || c.action == restrict }

// cause is what leads to a view or a function. What a trigger reads is no part of the statement's result.
type cause struct {
	name    string
	trigger bool
}

func reachOf(ctx context.Context, q postgres.Querier, earlier *earlier, d *dml, t *table) (*reach, error) {
	r := &reach{q: q, earlier: earlier, followed: map[string]bool{}}
	for _, name := range syntax.Find[*pg.RangeVar](d.node) {
		if name == d.table {
			continue
		}
		if err := r.followRead(ctx, name, cause{}); err != nil {
			return nil, err
		}
	}
	for _, call := range syntax.Find[*pg.FuncCall](d.node) {
		if err := r.followCall(ctx, syntax.RelationOf(call.Funcname), cause{}); err != nil {
			return nil, err
		}
	}
	return r, r.followWrite(ctx, write{table: t.OID, updates: !d.deletes, deletes: d.deletes, columns: d.assigned}, true)
}

// first reports whether this is the first time that something is followed.
func (r *reach) first(what ...any) bool {
	key := fmt.Sprintln(what...)
	followed := r.followed[key]
	r.followed[key] = true
	return !followed
}

type relation struct {
	OID uint32
	// View is the query of one, and otherwise "".
	View string
}

// resolve returns the zero relation for a name that means none.
func (r *reach) resolve(ctx context.Context, name *pg.RangeVar) (relation, error) {
	if view, defined := r.earlier.views[name.Relname]; defined {
		return relation{View: view}, nil
	}
	live := r.earlier.liveName(name)
	if live == nil {
		return relation{}, nil
	}
	const sql = `SELECT c.oid, CASE relkind WHEN 'v' THEN pg_get_viewdef(c.oid) ELSE '' END
		FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
		WHERE relname = $2 AND (nspname = $1 OR $1 = '' AND pg_table_is_visible(c.oid))`
	found, err := postgres.Rows[relation](ctx, r.q, sql, live.Schemaname, live.Relname)
	if err != nil || len(found) == 0 {
		return relation{}, err
	}
	return found[0], nil
}

// followRead is given the zero cause for a name in the statement itself.
func (r *reach) followRead(ctx context.Context, name *pg.RangeVar, by cause) error {
	if by.trigger || by.name != "" && !r.first("read", syntax.Written(name)) {
		return nil
	}
	found, err := r.resolve(ctx, name)
	switch {
	case err != nil:
		return err
	case found.View != "":
		return r.followText(ctx, found.View, by.or("view "+name.Relname))
	case found.OID != 0 && by.name == "":
		r.reads = append(r.reads, read{table: found.OID, name: name.Relname, by: "the statement", place: name})
	case found.OID != 0:
		r.reads = append(r.reads, read{table: found.OID, name: name.Relname, by: by.name})
	}
	return nil
}

func (c cause) or(name string) cause {
	if c.name == "" {
		c.name = name
	}
	return c
}

func (r *reach) followCall(ctx context.Context, name *pg.RangeVar, by cause) error {
	if !r.first("call", syntax.Written(name), by.trigger) {
		return nil
	}
	functions, err := postgres.Rows[function](ctx, r.q, functionsSQL, name.Schemaname, name.Relname)
	if err != nil {
		return err
	}
	if body, defined := r.earlier.functions[name.Relname]; defined {
		functions = []function{{Body: body}}
	}
	for _, f := range functions {
		if err := r.followText(ctx, f.Body, by.or("function "+name.Relname)); err != nil {
			return err
		}
	}
	return nil
}

func (r *reach) followText(ctx context.Context, text string, by cause) error {
	m := syntax.UsesOf(text)
	for _, name := range m.Read {
		if err := r.followRead(ctx, name, by); err != nil {
			return err
		}
	}
	for _, name := range m.Called {
		if err := r.followCall(ctx, name, by); err != nil {
			return err
		}
	}
	for _, name := range slices.Concat(m.Inserted, m.Updated, m.Deleted) {
		found, err := r.resolve(ctx, name)
		if err != nil {
			return err
		}
		if found.OID == 0 {
			continue
		}
		r.changes = append(r.changes, change{table: found.OID, by: by.name})
		w := write{
			table:   found.OID,
			inserts: slices.Contains(m.Inserted, name),
			updates: slices.Contains(m.Updated, name),
			deletes: slices.Contains(m.Deleted, name),
		}
		if err := r.followWrite(ctx, w, false); err != nil {
			return err
		}
	}
	return nil
}

// followWrite follows the triggers and foreign keys that a write sets off. Own says that it is the statement's.
func (r *reach) followWrite(ctx context.Context, w write, own bool) error {
	if !r.first("write", w) {
		return nil
	}
	triggers, err := postgres.Rows[trigger](ctx, r.q, triggersSQL, w.table)
	if err != nil {
		return err
	}
	for _, t := range triggers {
		fires := t.OnInsert && w.inserts || t.OnDelete && w.deletes || t.OnUpdate && w.touches(t.Columns)
		if !fires {
			continue
		}
		if t.PerStatement && own {
			r.perStatement = append(r.perStatement, t.Name)
		}
		if err := r.followText(ctx, t.Body, cause{name: "trigger " + t.Name, trigger: true}); err != nil {
			return err
		}
	}
	return r.followForeignKeys(ctx, w, own)
}

func (r *reach) followForeignKeys(ctx context.Context, w write, own bool) error {
	keys, err := postgres.Rows[foreignKey](ctx, r.q, childrenSQL, w.table)
	if err != nil {
		return err
	}
	for _, fk := range keys {
		c := change{table: fk.Child, by: "foreign key " + fk.Name, key: &fk, action: fk.OnDelete, direct: own}
		if w.touches(fk.ParentColumns) {
			c.action = fk.OnUpdate
		} else if !w.deletes {
			continue
		}
		r.changes = append(r.changes, c)
		if c.onlyChecks() {
			continue
		}
		next := write{table: fk.Child, updates: true, columns: fk.Columns}
		if w.deletes && c.action == cascade {
			next = write{table: fk.Child, deletes: true}
		}
		if err := r.followWrite(ctx, next, false); err != nil {
			return err
		}
	}
	return nil
}
