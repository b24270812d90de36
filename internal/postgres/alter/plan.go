package alter

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// decision is how one statement is carried out.
type decision struct {
	step migrate.Step
	// slow says that as written it would hold its transaction's locks for long.
	slow bool
	// large says that it alters a table that is not small.
	large       bool
	preparation *preparation
}

// planner follows a script on a stage.
type planner struct {
	*stage
	script *script
	opts   migrate.Options
	// inexact says that the stage has missed a statement, so that its refusals may be wrong.
	inexact bool
	// fresh are the names of tables that the script has made, and moved those that it has given to others.
	fresh, moved map[string]bool
	// gone are the views that the script has dropped.
	gone []uint32
	// ownSize is that of the table in hand, with its indexes.
	ownSize int64
	writability
	// stages are its own, and those of the planners that work beside it.
	stages *stages
	// spreader follows the script on the subscribers. It is nil if there are none, or this is one.
	spreader *spreader
}

func (sc *script) newPlanner(ctx context.Context, done int, opts migrate.Options) (*planner, error) {
	if err := sc.discover(ctx, opts); err != nil {
		return nil, err
	}
	conn, err := sc.session(ctx, sc.settings(done))
	if err != nil {
		return nil, err
	}
	st, err := openStage(ctx, conn, strings.ToLower(rand.Text()), sc.stageSilence(opts))
	if err != nil {
		closeConn(conn)
		return nil, err
	}
	p := sc.plannerOn(st, opts)
	if sc.fleet != nil && !sc.fleet.Alone() {
		p.spreader = newSpreader(p)
	}
	return p, nil
}

// stageSilence is how long a stage may be left idle. Its locks hold up only DDL and TRUNCATE. It is idle
// while instep works through a long script, and while it measures the lag of each subscriber.
func (s *Server) stageSilence(opts migrate.Options) time.Duration {
	silence := 4 * frozenAfter
	for range s.Subscribers {
		silence += opts.MaxLag + 2*frozenAfter
	}
	return min(silence, 24*time.Hour)
}

func (sc *script) plannerOn(st *stage, opts migrate.Options) *planner {
	return &planner{stage: st, stages: &stages{open: []*stage{st}}, script: sc, opts: opts, fresh: map[string]bool{}, moved: map[string]bool{}, writability: writability{watched: map[uint32]*watched{}}}
}

// snapshot returns the planner as it is, apart from its stage.
func (p *planner) snapshot() planner {
	was := *p
	was.fresh = maps.Clone(p.fresh)
	was.moved = maps.Clone(p.moved)
	was.watched = maps.Clone(p.watched)
	return was
}

// close rolls the stage back, and returns once its locks are free.
func (p *planner) close(ctx context.Context) {
	_, _ = p.Exec(ctx, "ROLLBACK") // closing does the same, later
	closeConn(p.Conn)
	p.spreader.close(ctx)
}

// Plan implements migrate.Script.
func (sc *script) Plan(ctx context.Context, run *migrate.Run, opts migrate.Options) ([]migrate.Step, error) {
	if err := sc.checkLimits(ctx, opts); err != nil {
		return nil, err
	}
	if err := sc.checkTemporaries(opts.Split); err != nil {
		return nil, err
	}
	p, err := sc.newPlanner(ctx, run.Done, opts)
	if err != nil {
		return nil, err
	}
	defer p.close(ctx)
	steps, from := []migrate.Step{}, run.Done
	if state, err := decodeState(run.InFlight); err != nil {
		return nil, err
	} else if state != nil {
		// The servers are between two definitions, so the rest is ordered across them only when its turn comes.
		steps = state.shown()
		from = state.To
		p.inexact = true
		p.spreader = nil
	}
	for from < len(sc.units) {
		t := sc.transaction(from, opts.Split)
		s, err := p.plan(ctx, t)
		if err != nil {
			return nil, err
		}
		steps, from = append(steps, s.shown()...), t.to
	}
	return steps, p.checkNewWritable(ctx)
}

// plan decides how a transaction runs, on the source and on its subscribers.
func (p *planner) plan(ctx context.Context, t transaction) (*state, error) {
	decisions, slow, err := p.decide(ctx, t)
	if err != nil {
		return nil, err
	}
	s := &state{To: t.to, Digest: p.script.statements[t.to-1].Digest, Slow: slow, Steps: stepsOf(decisions)}
	if slow >= 0 {
		s.Preparation = decisions[slow].preparation
	}
	err = p.checkWritable(ctx)
	if err == nil && p.spreader != nil {
		s.Spread, err = p.spreader.plan(ctx, t, s)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", t.parts[0].origin, err)
	}
	return s, nil
}

func stepsOf(decisions []decision) []migrate.Step {
	steps := make([]migrate.Step, len(decisions))
	for i, d := range decisions {
		steps[i] = d.step
	}
	return steps
}

// decide plans a transaction on one server, and returns the place of its one slow statement, or -1.
// With errSplit it returns the decisions too.
func (p *planner) decide(ctx context.Context, t transaction) (decisions []decision, slow int, err error) {
	provisional := p.inexact // it is planned again when its turn comes
	locksLarge := false
	for _, part := range t.parts {
		if err := p.stages.keepAlive(ctx); err != nil {
			return nil, 0, err
		}
		notes, err := p.spreader.add(ctx, part)
		if err != nil {
			return nil, 0, fmt.Errorf("%s: %w", part.origin, err)
		}
		d, err := p.decidePart(ctx, part)
		if err != nil {
			return nil, 0, fmt.Errorf("%s: %w", part.origin, err)
		}
		bulk := part.Kind() == syntax.Data && part.Node.GetTransactionStmt() == nil && part.Node.GetInsertStmt().GetSelectStmt().GetSelectStmt().GetValuesLists() == nil
		switch {
		case part.Node.GetDoStmt() != nil || part.Node.GetCallStmt() != nil:
			d.step.Blocking, d.step.Notes = true, []string{"instep cannot see what this does, so an ALTER inside it is not made online"}
		case bulk && locksLarge:
			d.step.Blocking, d.step.Notes = true, []string{"it runs while its transaction keeps a large table locked; --split would commit that change first"}
		}
		d.step.Notes = append(d.step.Notes, notes...)
		decisions, locksLarge = append(decisions, d), locksLarge || d.large
	}
	decisions[len(decisions)-1].step.Commits = t.changes()
	slow = slices.IndexFunc(decisions, func(d decision) bool { return d.slow })
	if slow < 0 ||
		provisional && !slices.ContainsFunc(decisions, func(d decision) bool { return d.slow && d.step.Method != migrate.Undecided }) {
		return decisions, slow, nil
	}
	for i, part := range t.parts {
		if i != slow && !fitsBeside(part, decisions[i], i < slow, t.parts[slow], decisions[slow].step.Method) {
			return decisions, slow, notAtomic(t, stepsOf(decisions))
		}
	}
	return decisions, slow, nil
}

// fitsBeside reports whether a statement can share the brief transaction in which a slow one takes
// effect. One that comes before it must not bear on its preparation.
func fitsBeside(p part, d decision, before bool, slow part, method migrate.Method) bool {
	switch {
	case p.Kind() == syntax.Setting:
		return true
	case d.slow || p.Kind() != syntax.Definition || d.step.Blocking || method != migrate.Rebuild && method != migrate.Concurrent:
		return false
	case !before:
		// A rebuilt table's foreign keys are validated afterwards, by name.
		return method != migrate.Rebuild || !p.Renames() && !p.Has(pg.AlterTableType_AT_DropConstraint, pg.AlterTableType_AT_DropColumn)
	}
	return p.Node.GetDropStmt().GetRemoveType() == pg.ObjectType_OBJECT_VIEW || p.Node.GetCommentStmt() != nil && method == migrate.Concurrent && slow.Altered() != nil
}

var errSplit = errors.New("this can only run online in several commits")

func notAtomic(t transaction, steps []migrate.Step) error {
	text := ""
	for _, step := range steps {
		text += fmt.Sprintf("\n    %s  %-10s  %s", step.Origin, step.Method, migrate.Abridge(step.SQL))
	}
	if t.begin != "" {
		return fmt.Errorf("%w:%s\n  instep never splits a written BEGIN ... COMMIT; move the slow statements out of it", errSplit, text)
	}
	return fmt.Errorf("%w:%s\n  a file is one transaction; pass --split to commit each statement by itself", errSplit, text)
}

// follow repeats on the stage a statement that alters no table, if it locks none.
func (p *planner) follow(ctx context.Context, part part) error {
	sql, n := part.SQL, part.Node
	for _, dropped := range part.Dropped() {
		oid, err := oidOf(ctx, p, syntax.Written(dropped))
		if err != nil {
			return err
		}
		p.gone, p.moved[dropped.Relname] = append(p.gone, oid), true
		if n.GetDropStmt().RemoveType == pg.ObjectType_OBJECT_VIEW {
			sql = ""
		} else if w := p.watched[oid]; w != nil {
			w.unknown = true
		} else if err := p.followIndexDrop(ctx, oid); err != nil {
			return err
		}
	}
	if n.GetAlterPublicationStmt() != nil || n.GetCreatePublicationStmt() != nil {
		return p.followPublication(ctx, part)
	}
	if made := cmp.Or(n.GetCreateStmt().GetRelation(), n.GetCreateTableAsStmt().GetInto().GetRel()); made != nil {
		oid, err := oidOf(ctx, p, syntax.Written(made))
		if err != nil {
			return err
		}
		p.fresh[syntax.Written(made)] = n.GetCreateStmt() != nil && (oid == 0 || p.moved[made.Relname])
		if n.GetCreateStmt() != nil && len(n.GetCreateStmt().InhRelations) == 0 && oid == 0 {
			return p.followCreation(ctx, part)
		}
	}
	harmless := part.Kind() == syntax.Setting || n.GetCreateEnumStmt() != nil || n.GetCreateDomainStmt() != nil || n.GetCompositeTypeStmt() != nil ||
		n.GetCreateFunctionStmt() != nil && !n.GetCreateFunctionStmt().Replace || n.GetCreateSchemaStmt() != nil && len(n.GetCreateSchemaStmt().SchemaElts) == 0
	switch {
	case sql == "" || part.Kind() == syntax.Data && n.GetCreateTableAsStmt() == nil && n.GetDoStmt() == nil && n.GetCallStmt() == nil:
	case part.Kind() == syntax.Setting && part.Lasting() == "":
	case !harmless || p.attempt(ctx, func() error { return postgres.ExecAll(ctx, p, sql+"\n; "+silenceLimit(p.silence)) }) != nil:
		p.inexact = true
	}
	return nil
}
