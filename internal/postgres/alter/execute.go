package alter

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
	"instep/internal/wait"
)

// state is a transaction of the script that has begun to be prepared. It is stored in the journal.
type state struct {
	// To and Digest are the run's position once it has taken effect, and Slow the place of its slow statement.
	To     int            `json:"to"`
	Digest string         `json:"digest"`
	Slow   int            `json:"slow"`
	Steps  []migrate.Step `json:"steps"`

	// At most one of these is set. With none, it is a statement that cannot be in a transaction.
	Preparation *preparation `json:"preparation,omitempty"`
	Rebuild     *blueprint   `json:"rebuild,omitempty"`

	// Invalid are the indexes that were so before a REINDEX CONCURRENTLY.
	Invalid []uint32 `json:"invalid,omitzero"`

	Spread *spread `json:"spread,omitempty"`
}

// shown returns the steps of all servers, in order.
func (s *state) shown() []migrate.Step {
	if s.Spread == nil {
		return s.Steps
	}
	return slices.Concat(s.Spread.Early, s.Steps, s.Spread.Late)
}

func decodeState(stored []byte) (s *state, err error) {
	if stored != nil {
		err = json.Unmarshal(stored, &s)
	}
	return s, err
}

// save stores the state, in the transaction if q is one.
func (s *state) save(ctx context.Context, q postgres.Querier, job *migrate.Job) error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return amend(ctx, q, job.Run.ID, func(e *entry) { e.InFlight = text })
}

// asConnected ends any SET ROLE of the script for the rest of the transaction, so that it may write the journal.
const asConnected = "SET LOCAL SESSION AUTHORIZATION DEFAULT; SET LOCAL ROLE NONE"

// advance counts the transaction as done, or else leaves it to the subscribers' turn. It does so in
// the transaction if q is one.
func (s *state) advance(ctx context.Context, q postgres.Querier, job *migrate.Job, changed bool) error {
	if s.Spread != nil {
		committed := *s.Spread
		committed.Committed = true
		return (&state{To: s.To, Digest: s.Digest, Steps: s.Steps, Spread: &committed}).save(ctx, q, job)
	}
	err := amend(ctx, q, job.Run.ID, func(e *entry) { e.Done, e.Digest, e.Changed, e.InFlight = s.To, s.Digest, e.Changed || changed, nil })
	if err != nil || !changed {
		return err
	}
	return useCutover(ctx, q, job)
}

// Execute implements migrate.Script.
func (sc *script) Execute(ctx context.Context, job *migrate.Job) error {
	defer sc.reportBlockers(ctx, job)()
	from := job.Run.Done
	s, err := decodeState(job.Run.InFlight)
	if err == nil {
		err = sc.discover(ctx, job.Options)
	}
	if err != nil {
		return err
	}
	resumed := s != nil
	t := sc.transaction(from, job.Options.Split)
	if resumed {
		t = sc.transaction(from, s.To == from+1)
	} else if sc.stream.passed() {
		s = &state{To: t.to, Digest: sc.statements[t.to-1].Digest, Slow: -1}
	} else if s, err = sc.begin(ctx, job, t); err != nil {
		return err
	}
	if s.Spread != nil {
		return sc.executeEverywhere(ctx, job, t, s)
	}
	return sc.executeHere(ctx, job, t, s, resumed)
}

// executeHere takes a transaction to its end on this server.
func (sc *script) executeHere(ctx context.Context, job *migrate.Job, t transaction, s *state, resumed bool) error {
	// The SETs before a slow statement hold for its preparation too.
	settings := sc.settings(t.from)
	for _, p := range t.parts[:max(s.Slow, 0)] {
		if sql := p.Lasting(); sql != "" {
			settings = append(settings, sql)
		}
	}
	conn, err := sc.session(ctx, settings)
	if err != nil {
		return err
	}
	defer closeConn(conn)
	switch {
	case s.Slow >= 0 && s.Steps[s.Slow].Method == migrate.Rebuild:
		return sc.rebuild(ctx, conn, job, t, s, settings)
	case sc.stream.passed():
		return s.advance(ctx, sc.asHolder(), job, true)
	case s.Preparation != nil:
		if err := s.save(ctx, sc.asHolder(), job); err != nil {
			return err
		}
		if err := sc.build(ctx, conn, job, s.Preparation); err != nil {
			return err
		}
	case t.parts[0].Kind() == syntax.Alone && (t.parts[0].Node.GetIndexStmt() == nil || s.Slow >= 0):
		return sc.runAlone(ctx, conn, job, t.parts[0], s, resumed)
	case t.parts[0].Kind() == syntax.Alone: // an index that exists
		return s.advance(ctx, sc.asHolder(), job, true)
	}
	return sc.commit(ctx, conn, job, t, s)
}

// begin decides how a transaction runs, by the tables as they are now.
func (sc *script) begin(ctx context.Context, job *migrate.Job, t transaction) (*state, error) {
	p, err := sc.newPlanner(ctx, t.from, job.Options)
	if err != nil {
		return nil, err
	}
	defer p.close(ctx)
	s, err := p.plan(ctx, t)
	if err != nil {
		return nil, err
	}
	if s.Slow >= 0 && s.Steps[s.Slow].Method == migrate.Undecided {
		return nil, notAtomic(t, s.Steps)
	}
	for _, step := range s.Steps {
		for _, note := range step.Notes {
			job.Tell(step.Origin + ": " + note)
		}
	}
	return s, nil
}

// commit runs the transaction, with what finishes its preparation in place of its slow statement.
func (sc *script) commit(ctx context.Context, conn *pgx.Conn, job *migrate.Job, t transaction, s *state) error {
	if slices.ContainsFunc(t.parts, func(p part) bool { return p.Altered() != nil }) {
		if err := job.AwaitCutover(ctx, wait.Sleep); err != nil {
			return err
		}
	}
	if err := job.Enter(ctx, migrate.Executing, 0, 0); err != nil {
		return err
	}
	if err := sc.arm(ctx, job, s); err != nil {
		return err
	}
	return job.Retry(ctx, func() error {
		return sc.try(ctx, conn, job.Options, t.begin, func(a *attempt) error {
			if sc.stream != nil {
				return sc.stream.rehearse(a, func() error { return sc.runParts(ctx, a, t, s, nil) })
			}
			if err := sc.runParts(ctx, a, t, s, nil); err != nil {
				return err
			}
			if err := postgres.ExecAll(ctx, a, "SET CONSTRAINTS ALL IMMEDIATE; "+asConnected); err != nil {
				return err
			}
			if err := a.checkKeysKept(ctx); err != nil {
				return err
			}
			return s.advance(ctx, a, job, t.changes())
		})
	}, wait.Sleep)
}

// runParts runs a transaction's statements and its signals. Swap, if given, replaces the slow one.
func (sc *script) runParts(ctx context.Context, a *attempt, t transaction, s *state, swap func() error) (err error) {
	a.origin = t.parts[0].origin
	opening := s.Spread.opening()
	for i, p := range t.parts {
		if p.Kind() != syntax.Setting { // SET TRANSACTION must come first
			err, opening = a.run(ctx, opening...), nil
			if err == nil && a.deadline.IsZero() {
				err = a.reserveFor(ctx, p)
			}
		}
		switch {
		case err != nil:
		case i == s.Slow && swap != nil:
			err = swap()
		case i == s.Slow && s.Preparation != nil:
			err = a.run(ctx, s.Preparation.Finish...)
		case p.Opaque() && sc.continuesAfter(t):
			err = keepingSettings(ctx, a, p, func() error { return sc.runOpaque(ctx, a, p) })
		case p.Opaque():
			err = sc.runOpaque(ctx, a, p)
		default:
			err = a.runPart(ctx, p)
		}
		if err == nil && s.Spread != nil {
			err = a.run(ctx, s.Spread.Following(sc.fleet, i, a.budget)...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *attempt) reserveFor(ctx context.Context, p part) error {
	if p.Altered() == nil {
		return nil
	}
	tables, err := postgres.Texts(ctx, a, "SELECT $1::text FROM pg_catalog.pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'p')", syntax.Written(p.Altered()))
	if err != nil {
		return postgres.Explained(err)
	}
	return a.reserve(ctx, tables...)
}

// Undo implements migrate.Database.
func (s *Server) Undo(ctx context.Context, job *migrate.Job) error {
	defer s.reportBlockers(ctx, job)()
	state, err := decodeState(job.Run.InFlight)
	if err == nil {
		err = cmp.Or(s.awaitWork(ctx), s.discover(ctx, job.Options))
	}
	switch {
	case err != nil:
		return err
	case state.Spread != nil:
		return s.undoEverywhere(ctx, job, state)
	}
	if err := s.undoHere(ctx, job, state); err != nil || state.swapped() {
		return err
	}
	return job.SaveInFlight(ctx, nil)
}

func (s *state) swapped() bool { return s.Rebuild != nil && s.Rebuild.Swapped }

// undoHere removes what has been prepared on this server, or else completes a swap.
func (s *Server) undoHere(ctx context.Context, job *migrate.Job, state *state) error {
	conn, err := s.session(ctx, nil)
	if err != nil {
		return err
	}
	defer closeConn(conn)
	switch {
	case state.swapped():
		return s.tidy(ctx, conn, job, state, true)
	case state.Rebuild != nil:
		return s.demolish(ctx, conn, job, state.Rebuild)
	case state.Preparation != nil:
		return s.dismantle(ctx, conn, job, state.Preparation)
	}
	return s.dropReindexing(ctx, conn, job, state)
}
