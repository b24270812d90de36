// Package chunked runs an UPDATE or a DELETE of a large table in chunks. It is Postgres's part of package batch.
//
// A chunk is the statement itself, with a range of the table's key added to its condition. The chunks add up to the
// whole if no row changes its key, and no chunk sees what an earlier one has done. The planner refuses a statement
// for which the text and the catalog do not show that.
package chunked

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/migrate/batch"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/syntax"
)

// Target is a statement that is to run in chunks.
type Target struct {
	// Step is what the user is shown. Its method is Undecided if the chunks depend on an earlier statement.
	Step migrate.Step

	statement syntax.Statement
	table     *table
	key       key
	start     batch.State
}

// Planner finds the units of a script that are to run in chunks. It changes nothing.
type Planner struct {
	// AnySize is for a statement that has begun. It must go on in chunks, though they may have left its table small.
	AnySize bool

	server *session.Server
	script *parse.Script
	done   int

	earlier *earlier
	next    int // the first unit that earlier has not had

	conn     *pgx.Conn // nil until it is needed
	settings []string  // those that conn has had
	stale    bool      // the script's may differ from them
}

// NewPlanner starts after so many of the script's units. The Planner must be closed.
func NewPlanner(server *session.Server, script *parse.Script, done int) *Planner {
	return &Planner{server: server, script: script, done: done, earlier: newEarlier(), next: script.FileStart(done)}
}

// Close ends its connection.
func (p *Planner) Close() {
	if p.conn != nil {
		session.Close(p.conn)
	}
}

// Plan returns nil for a unit that needs no chunks, and refuses one that needs them and cannot have them.
// It must be given units in the script's order.
func (p *Planner) Plan(ctx context.Context, unit int) (*Target, error) {
	statements, written := p.script.Unit(unit)
	for place, st := range statements {
		if dmlOf(st.Node) == nil && len(writingQueries(st)) == 0 {
			continue
		}
		p.followUpTo(unit)
		if err := p.connect(ctx, unit, statements[:place]); err != nil {
			return nil, err
		}
		target, err := p.plan(ctx, st, written)
		if err != nil && place > 0 {
			return nil, fmt.Errorf("at %s: %w", st.Origin, err)
		}
		if err != nil {
			return nil, err
		}
		if target != nil {
			target.start.Digest = p.script.Summaries()[unit].Digest
			return target, nil
		}
	}
	return nil, nil
}

func (p *Planner) followUpTo(unit int) {
	for ; p.next < unit; p.next++ {
		statements, _ := p.script.Unit(p.next)
		for _, st := range statements {
			p.stale = p.stale || st.Kind() == syntax.Setting
			if p.next < p.done {
				p.earlier.followDone(st)
			} else {
				p.earlier.follow(st)
			}
		}
		p.stale = p.stale || p.script.Summaries()[p.next].EndsSource
	}
}

// connect gives the planner a session with the settings that hold after some of a unit's statements.
func (p *Planner) connect(ctx context.Context, unit int, before []syntax.Statement) error {
	own := parse.Transaction{Statements: before}.SettingsBefore(len(before))
	if p.conn != nil && !p.stale && len(own) == 0 {
		return nil
	}
	p.stale = false
	settings := append(p.script.Settings(unit), own...)
	if p.conn != nil && slices.Equal(settings, p.settings) {
		return nil
	}
	p.Close()
	conn, err := p.server.Connect(ctx, nil)
	if err != nil {
		return err
	}
	p.conn = conn
	p.settings = settings
	for _, sql := range settings {
		_, _ = conn.Exec(ctx, sql) // it may need what the script has yet to make
	}
	return postgres.ExecAll(ctx, conn, "SET statement_timeout = 0; SET lock_timeout = 0")
}

func (p *Planner) plan(ctx context.Context, st syntax.Statement, written bool) (*Target, error) {
	for _, query := range writingQueries(st) {
		t, _, err := p.largeTable(ctx, dmlOf(query))
		if err != nil {
			return nil, err
		}
		if t != nil {
			return nil, batch.Refuse(t.Name, "it is written inside a WITH", "make that a statement of its own")
		}
	}
	d := dmlOf(st.Node)
	t, keys, err := p.largeTable(ctx, d)
	switch {
	case err != nil || t == nil:
		return nil, err
	case written:
		return nil, batch.RefuseWritten(t.Name)
	case t.IsView:
		return nil, batch.RefuseView(t.Name)
	}
	r, err := reachOf(ctx, p.conn, p.earlier, d, t)
	if err != nil {
		return nil, postgres.Explained(err)
	}
	if err := checkText(ctx, p.conn, st, t, r); err != nil {
		return nil, err
	}
	k, refusal := checkTable(d, t, keys, r)
	if refusal != nil && !p.earlier.reshaped[d.table.Relname] {
		return nil, refusal
	}
	target := newTarget(st, t, k)
	if refusal != nil {
		target.Step.Method = migrate.Undecided
		target.Step.Why = "whether it can run in chunks depends on an earlier statement"
		target.Step.Locks = "the rows of one chunk at a time"
	}
	for _, name := range r.perStatement {
		target.Step.Notes = append(target.Step.Notes, "trigger "+name+" fires once for each chunk")
	}
	return target, nil
}

// largeTable returns the table of an UPDATE or a DELETE, or nil if that is no such statement, or is brief as it is.
func (p *Planner) largeTable(ctx context.Context, d *dml) (*table, []key, error) {
	if d == nil || p.earlier.liveName(d.table) == nil {
		return nil, nil, nil
	}
	t, err := readTable(ctx, p.conn, p.earlier.liveName(d.table), d.table.Inh)
	if err != nil || t == nil || t.Bytes <= batch.LargeTable && !p.AnySize {
		return nil, nil, err
	}
	keys, err := postgres.Rows[key](ctx, p.conn, keysSQL, t.OID)
	if err != nil || slices.ContainsFunc(keys, d.listsRows) && !p.AnySize {
		return nil, nil, err
	}
	return t, keys, nil
}

func newTarget(st syntax.Statement, t *table, k key) *Target {
	target := &Target{
		Step:      stepOf(st),
		statement: st,
		table:     t,
		key:       k,
		start:     batch.State{Table: t.Name, Key: strings.Join(k.Columns, ", "), Rows: t.Rows, Identity: fmt.Sprint(t.OID, " ", k.Types)},
	}
	target.start.Describe(&target.Step)
	return target
}

func stepOf(st syntax.Statement) migrate.Step {
	step := migrate.Step{Origin: st.Origin, SQL: st.Shown, Drops: []string{}}
	if st.Node.GetDeleteStmt() != nil {
		step.Drops = []string{"the rows that it deletes"}
	}
	return step
}

// Resumed is the step of a unit that an earlier run has begun.
func Resumed(script *parse.Script, unit int, state batch.State) migrate.Step {
	statements, _ := script.Unit(unit)
	step := stepOf(statements[0])
	state.Describe(&step)
	return step
}
