package sink_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"instep/internal/postgres/sink"
	"instep/internal/postgres/source"
	"instep/internal/replicate"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/typing"
	"instep/internal/replicate/verify"
)

// query runs statements, and prints the last one's rows.
func (d *database) query(sql string) (string, error) {
	ctx := d.t.Context()
	conn, err := d.connect(ctx)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close(ctx) }()
	results, err := conn.PgConn().Exec(ctx, sql).ReadAll()
	if err != nil {
		return "", fmt.Errorf("%.200s: %w", sql, err)
	}
	var lines []string
	for _, row := range results[len(results)-1].Rows {
		var cells []string
		for _, cell := range row {
			if cell == nil {
				cell = []byte("NULL")
			}
			cells = append(cells, string(cell))
		}
		lines = append(lines, strings.Join(cells, " "))
	}
	return strings.Join(lines, "; "), nil
}

func (d *database) sql(sql string) string {
	d.t.Helper()
	text, err := d.query(sql)
	must(d.t, err)
	return text
}

func (d *database) expect(sql, want string) {
	d.t.Helper()
	if got := d.sql(sql); got != want {
		d.t.Fatalf("%s\n got: %.1000s\nwant: %.1000s", sql, got, want)
	}
}

// pipeline copies one database into another.
type pipeline struct {
	*testing.T
	source, copy *database
	mask         mask.Mask
	typing       typing.Rules
	wrap         func(*sink.Sink) contract.Sink
	// told is the messages of the last run.
	told string
}

func newPipeline(t *testing.T, setup string) *pipeline {
	t.Parallel()
	p := &pipeline{T: t, source: newDatabase(t), copy: newDatabase(t), wrap: func(s *sink.Sink) contract.Sink { return s }}
	p.typing.Verbatim = true
	p.source.sql(setup)
	return p
}

func (p *pipeline) ends() *replicate.Copy {
	tables := mask.Patterns{"*.*"}
	return &replicate.Copy{
		Name: "reporting", Tables: tables, Mask: p.mask, Typing: p.typing,
		Source: func(ctx context.Context) (contract.Source, error) {
			return source.Open(ctx, source.Config{Address: p.source.address, Pipeline: "shop", Copy: "reporting", Patterns: tables, Threads: 2})
		},
		Sink: func(ctx context.Context) (contract.Sink, error) {
			s, err := sink.Open(ctx, sink.Config{Address: p.copy.address, Owner: "shop/reporting", Origin: &p.source.address})
			if err != nil {
				return nil, err
			}
			return p.wrap(s), nil
		},
	}
}

func (p *pipeline) options() replicate.Options {
	var mu sync.Mutex
	p.told = ""
	return replicate.Options{UntilCaughtUp: true, Threads: 2, ChunkRows: 1000, Observe: func(e progress.Event) {
		mu.Lock()
		defer mu.Unlock()
		p.told += fmt.Sprintln(e.Phase, e.Table, e.Message)
	}}
}

func (p *pipeline) catchUp() {
	p.Helper()
	if err := p.ends().Run(p.Context(), p.options()); err != nil {
		p.Fatalf("%v\n%s", err, p.told)
	}
}

// follows has the copy follow a change with a load, or without one.
func (p *pipeline) follows(change string, loads bool) {
	p.Helper()
	p.source.sql(change)
	p.catchUp()
	if strings.Contains(p.told, "loading") != loads {
		p.Fatalf("%s\na load should be %v:\n%s", change, loads, p.told)
	}
}

func (p *pipeline) resync(table string) {
	p.Helper()
	must(p.T, p.ends().Resync(p.Context(), table, p.options()))
}

func (p *pipeline) fails(words ...string) {
	p.Helper()
	err := p.ends().Run(p.Context(), p.options())
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			p.Fatalf("the run gave %v, want an error with %q\n%s", err, word, p.told)
		}
	}
}

func (p *pipeline) same(sql string) {
	p.Helper()
	p.copy.expect(sql, p.source.sql(sql))
}

func (p *pipeline) verifies() {
	p.Helper()
	must(p.T, p.ends().Verify(p.Context(), 0, func(v verify.Verdict) {
		if v.Result != verify.Equal {
			p.Errorf("%+v", v)
		}
	}))
}

// definition is a query for a table's columns and key.
func definition(table string) string {
	return `SELECT attname, format_type(atttypid, atttypmod), attnotnull, attnum = ANY (conkey) FROM pg_attribute
		LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p' WHERE attrelid = '` + table + `'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum`
}
