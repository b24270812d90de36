package alter

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
	"instep/internal/migrate"
)

// byMutation is the method of a statement for which the server rewrites parts in the background.
const byMutation migrate.Method = "mutation"

// rehearsalPrefix, the time and a nonce name a database of empty clones.
const rehearsalPrefix = "instep_rehearsal_"

// planner rehearses a script's ALTERs on empty clones.
type planner struct {
	db      *clickhouse.DB
	system  systemTables
	scratch string // once it has been made
	clones  map[clickhouse.Name]clickhouse.Name
	// redefined are the tables that a statement which is not rehearsed has made, renamed or dropped.
	redefined  map[clickhouse.Name]bool
	anyDefined bool
}

// Plan implements migrate.Script.
func (s *script) Plan(ctx context.Context, run *migrate.Run, opts migrate.Options) ([]migrate.Step, error) {
	if opts.Rebuild || opts.KeepOld || len(opts.Replicas)+len(opts.MaxLoad) > 0 {
		return nil, errors.New("--rebuild, --keep-old, --replica and --max-load are not for ClickHouse, which rewrites a table by itself")
	}
	p := &planner{db: s.db, system: s.system, clones: map[clickhouse.Name]clickhouse.Name{}, redefined: map[clickhouse.Name]bool{}}
	defer p.close(ctx)
	steps := []migrate.Step{}
	for i := run.Position.Done; i < len(s.statements); i++ {
		st, listed := s.statements[i], s.listed[i]
		// AllowBlocking has nothing to allow here, since no statement is refused for its locks.
		if opts.With(listed.Directives).Batch {
			return nil, fmt.Errorf("%s: --batch and -- instep: batch are not for ClickHouse, which changes rows part by part by itself\n"+
				"  leave them out", listed.Origin)
		}
		step := migrate.Step{
			Origin: listed.Origin, SQL: listed.SQL, Table: listed.Table, Method: migrate.AsWritten,
			Locks: "none for long", Drops: st.drops(), Commits: !st.isSet(),
		}
		begun := i == run.Position.Done && run.Position.InFlight != nil
		if begun {
			step.Method, step.Why = migrate.Undecided, "an earlier run has begun it"
		} else if st.table.Table != "" {
			if err := p.plan(ctx, st, &step, run.Position.InFlight == nil); err != nil {
				return nil, fmt.Errorf("%s: %w", listed.Origin, err)
			}
		}
		if st.defines() || begun {
			for _, name := range st.named {
				p.redefined[name] = true
			}
			p.anyDefined = true
		}
		steps = append(steps, step)
	}
	return steps, nil
}

func (p *planner) plan(ctx context.Context, st *statement, step *migrate.Step, refuseStuck bool) error {
	undecided := func(why string) error {
		step.Method, step.Why = migrate.Undecided, why
		return nil
	}
	if p.redefined[st.table] {
		return undecided("it depends on an earlier statement")
	}
	rows, err := p.db.Strings(ctx, "SELECT engine, create_table_query, toString(ifNull(total_rows, 0)), toString(ifNull(total_bytes, 0)) "+
		"FROM system.tables WHERE "+st.table.WhereTable())
	switch {
	case err != nil:
		return err
	case len(rows) == 0 && p.anyDefined:
		return undecided("it depends on an earlier statement")
	case len(rows) == 0:
		return fmt.Errorf("there is no table %s", st.table)
	}
	engine, definition := rows[0][0], rows[0][1]
	step.Rows = number(rows[0][2])
	storage, err := p.system.storage(ctx, st.table)
	if err != nil {
		return err
	}
	pending, err := p.system.pendingMutations(ctx, storage.Where())
	if err != nil {
		return err
	}
	for _, m := range pending {
		if m.Failure != "" && refuseStuck {
			return fmt.Errorf("%w\n  a statement that is queued behind it could leave the table unreadable", m.stuck())
		}
		step.Notes = append(step.Notes, "it first waits for mutation "+m.ID+", "+m.Command)
	}
	if !strings.HasSuffix(engine, "MergeTree") || slices.ContainsFunc(st.commands, movesParts) || st.onCluster() {
		p.redefined[st.table] = st.evidence == cataloged
		return nil
	}
	mutates, err := p.rehearse(ctx, st, definition)
	switch {
	case errors.Is(err, errNoClone):
		p.redefined[st.table] = true
		return undecided(err.Error())
	case clickhouse.Code(err) != 0 && (p.anyDefined && missesObject(err) || readsTable(st)):
		p.redefined[st.table] = true
		return undecided("it needs more than an empty copy of its table")
	case err != nil:
		return err
	case mutates:
		step.Method = byMutation
		step.Locks = "none: reads and inserts go on"
		step.ExtraDisk = number(rows[0][3])
		step.Notes = append(step.Notes,
			"the server rewrites the parts one by one, and that cannot be undone; the extra disk is at most the table's size")
	case st.commands != nil:
		step.Method = migrate.Instant
	}
	return nil
}

func missesObject(err error) bool {
	code := clickhouse.Code(err)
	return isMissing(err) || code == proto.ErrUnknownFunction || code == proto.ErrBadArguments
}

// readsTable reports whether a statement has a query, or a column that is given with its table's name.
func readsTable(st *statement) bool {
	for i, t := range st.tokens {
		if t.Is("SELECT") || i > st.tableAt && t.IsName() && t.Value == st.table.Table && st.tokens.At(i+1).Is(".") {
			return true
		}
	}
	return false
}

var errNoClone = errors.New("it cannot be rehearsed")

// rehearse runs a statement on its table's clone, and reports whether that made a mutation.
func (p *planner) rehearse(ctx context.Context, st *statement, definition string) (bool, error) {
	clone, err := p.clone(ctx, st.table, definition)
	if clickhouse.Code(err) != 0 {
		return false, fmt.Errorf("%w: %s", errNoClone, err.Error())
	}
	if err != nil {
		return false, err
	}
	before, err := p.system.lastMutation(ctx, clone)
	if err != nil {
		return false, err
	}
	_, rest, _ := st.tokens[st.tableAt:].Name("")
	if err := send(ctx, p.db, "", st.textOf(st.tokens[:st.tableAt])+" "+clone.SQL()+" "+st.textOf(rest), st.settings); err != nil {
		if e, ok := errors.AsType[*clickhouse.Error](err); ok {
			e.Message = strings.ReplaceAll(e.Message, clone.String(), st.table.String())
		}
		return false, err
	}
	after, err := p.system.lastMutation(ctx, clone)
	if err != nil || after == before {
		return false, err
	}
	return true, p.db.AwaitMutationsOf(ctx, clone, time.Minute)
}

func (p *planner) clone(ctx context.Context, table clickhouse.Name, definition string) (clickhouse.Name, error) {
	if clone, ok := p.clones[table]; ok {
		return clone, nil
	}
	if p.scratch == "" {
		name := fmt.Sprintf("%s%d_%s", rehearsalPrefix, time.Now().Unix(), strings.ToLower(rand.Text()[:8]))
		if err := p.db.Exec(ctx, "CREATE DATABASE "+name+" ENGINE = Atomic"); err != nil {
			return table, err
		}
		p.scratch = name
	}
	d, err := syntax.ReadDefinition(definition)
	if err != nil {
		return table, err
	}
	clone := clickhouse.Name{Database: p.scratch, Table: fmt.Sprintf("clone_%d_", len(p.clones))}
	if err := p.db.Exec(ctx, d.Unreplicated().Statement("CREATE", clone, "")); err != nil {
		return table, err
	}
	p.clones[table] = clone
	return clone, nil
}

// close drops the clones, and those of any plan that was killed more than an hour ago.
func (p *planner) close(ctx context.Context) {
	if p.scratch == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	old, _ := p.db.Strings(ctx, "SELECT name FROM system.databases "+
		"WHERE toUInt64OrNull(extract(name, '^"+rehearsalPrefix+"([0-9]+)_[a-z0-9]{8}$')) < toUnixTimestamp(now()) - 3600")
	for _, name := range append(slices.Concat(old...), p.scratch) {
		_ = p.db.Exec(ctx, "DROP DATABASE IF EXISTS "+name) // else a later plan does
	}
}
