package chunked

import (
	"context"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// reach collects the tables that a statement reads and writes through views, stored routines and triggers.
type reach struct {
	db *mysql.DB

	reads, writes []use
	// hidden names a view or a routine whose text the account may not read, or is "".
	hidden   string
	followed map[string]bool
}

// use is one table that is read or written.
type use struct {
	table syntax.Name // folded
	by    string
	// place is where the statement itself names it, or nil.
	place *tableRef
}

// cause is what leads to a view or a routine. What a trigger reads is no part of the statement's result.
type cause struct {
	name    string
	trigger bool
}

func (c cause) or(name string) cause {
	if c.name == "" {
		c.name = name
	}
	return c
}

func reachOf(ctx context.Context, db *mysql.DB, d *dml, target tableRef, t *mysql.Table) (*reach, error) {
	r := &reach{db: db, followed: map[string]bool{}}
	for _, ref := range slices.Concat(d.sources, d.others) {
		if ref == target {
			continue
		}
		r.reads = append(r.reads, use{table: db.Fold(ref.name), by: "the statement", place: &ref})
		if err := r.followView(ctx, ref.name, cause{}); err != nil {
			return nil, err
		}
	}
	if err := r.followCalls(ctx, d.tokens, d.schema, cause{}); err != nil {
		return nil, err
	}
	for _, trigger := range t.Triggers {
		if strings.HasSuffix(trigger.When, "DELETE") != d.deletes || strings.HasSuffix(trigger.When, "INSERT") {
			continue
		}
		err := r.followText(ctx, syntax.Lex(string(trigger.Body), trigger.Mode()), t.Name.Schema, cause{name: "trigger " + trigger.Name, trigger: true})
		if err != nil {
			return nil, err
		}
	}
	return r, nil
}

// first reports whether this is the first time that an object is followed.
func (r *reach) first(kind string, name syntax.Name, by cause) bool {
	key := kind + name.SQL()
	if by.trigger {
		key += " by a trigger"
	}
	followed := r.followed[key]
	r.followed[key] = true
	return !followed
}

func (r *reach) followView(ctx context.Context, name syntax.Name, by cause) error {
	if !r.first("view", name, by) {
		return nil
	}
	rows, err := r.db.Query(ctx, "SELECT view_definition, '' FROM information_schema.views WHERE table_schema = "+
		syntax.Literal(name.Schema)+" AND table_name = "+syntax.Literal(name.Name))
	if err != nil {
		return err
	}
	return r.followDefinitions(ctx, rows, "view", name, by)
}

func (r *reach) followCalls(ctx context.Context, ts syntax.Tokens, schema string, by cause) error {
	for _, name := range calls(ts, schema) {
		if !r.first("routine", name, by) {
			continue
		}
		rows, err := r.db.Query(ctx, "SELECT routine_definition, sql_mode FROM information_schema.routines WHERE routine_schema = "+
			syntax.Literal(name.Schema)+" AND routine_name = "+syntax.Literal(name.Name))
		if err != nil {
			return err
		}
		if err := r.followDefinitions(ctx, rows, "routine", name, by); err != nil {
			return err
		}
	}
	return nil
}

// followDefinitions takes rows with a text and its sql_mode.
func (r *reach) followDefinitions(ctx context.Context, rows []mysql.Row, kind string, name syntax.Name, by cause) error {
	for _, row := range rows {
		if row.Text(0) == "" && !by.trigger {
			r.hidden = kind + " " + name.String()
		}
		ts := syntax.Lex(row.Text(0), syntax.ModeOf(row.Text(1), 0))
		if err := r.followText(ctx, ts, name.Schema, by.or(kind+" "+name.Name)); err != nil {
			return err
		}
	}
	return nil
}

func (r *reach) followText(ctx context.Context, ts syntax.Tokens, schema string, by cause) error {
	for _, ref := range tableRefs(ts, schema) {
		u := use{table: r.db.Fold(ref.name), by: by.name}
		if ref.written {
			r.writes = append(r.writes, u)
		}
		if by.trigger {
			continue
		}
		r.reads = append(r.reads, u)
		if err := r.followView(ctx, ref.name, by); err != nil {
			return err
		}
	}
	return r.followCalls(ctx, ts, schema, by)
}
