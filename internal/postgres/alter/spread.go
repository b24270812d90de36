package alter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/subscribers"
	"instep/internal/postgres/syntax"
	"instep/internal/wait"
)

// spread is the subscribers' part in a transaction of the source's, and how far that has come. Each
// move can be repeated: a subscriber's statements are a run in its own journal.
type spread struct {
	*subscribers.Order
	Ways map[string]way `json:"ways"`
	// Early and Late are the steps that are shown before the source's, and after.
	Early []migrate.Step `json:"early,omitempty"`
	Late  []migrate.Step `json:"late,omitempty"`

	// Led and Followed count the moves that are done, before and after the source has Committed.
	Led       int    `json:"led,omitempty"`
	Begun     bool   `json:"begun,omitempty"` // on the source
	Committed bool   `json:"committed,omitempty"`
	Followed  int    `json:"followed,omitempty"`
	Resent    cursor `json:"resent,omitzero"`
}

// turn is when a subscriber runs some of its share.
type turn string

const (
	beforeSource turn = "before"
	inStream     turn = "at"
	afterSource  turn = "after"
	takingBack   turn = "undo"
)

// way is how a subscriber runs a turn.
type way struct {
	Method  migrate.Method `json:"method,omitempty"` // of its slow statement
	Split   bool           `json:"split,omitempty"`
	Rebuild bool           `json:"rebuild,omitempty"`
}

func wayKey(server string, when turn) string { return string(when) + " " + server }

func (w way) options(source migrate.Options) migrate.Options {
	return migrate.Options{Split: w.Split, Rebuild: w.Rebuild, Threads: source.Threads, MaxChunkRows: source.MaxChunkRows,
		LockTimeout: source.LockTimeout, RetryFor: source.RetryFor, MaxLoad: source.MaxLoad}
}

func (s *spread) opening() []string {
	if s == nil {
		return nil
	}
	return s.Opening
}

func patience(job *migrate.Job) subscribers.Patience {
	return subscribers.Patience{For: job.Options.RetryFor, Waiting: job.Throttle}
}

// subscriber returns one of the fleet's servers. It shares the fleet's connections, and is not closed.
func (s *Server) subscriber(ctx context.Context, name string) (*Server, error) {
	node := s.fleet.Node(name)
	on := &Server{Config: Config{Address: node.Address, Subscribers: s.Subscribers, Trace: s.Trace}, pool: node.Pool, node: node}
	return on, on.identify(ctx)
}

// conductor carries a spread out.
type conductor struct {
	*Server
	*spread
	job   *migrate.Job
	state *state
}

func (s *Server) conduct(job *migrate.Job, state *state) (*conductor, error) {
	for _, share := range state.Spread.Shares {
		if s.fleet.Node(share.Server) == nil {
			cause := cmp.Or(errors.Join(s.fleet.Unreachable...), errors.New("the target must be the pipeline that lists it in subscribers"))
			return nil, migrate.Unfinished(fmt.Errorf("this apply also changes %s: %s", share.Server, cause.Error()))
		}
	}
	return &conductor{s, state.Spread, job, state}, nil
}

// executeEverywhere runs a transaction on the source, between the subscribers' turns.
func (sc *script) executeEverywhere(ctx context.Context, job *migrate.Job, t transaction, s *state) error {
	c, err := sc.conduct(job, s)
	if err != nil {
		return err
	}
	if !c.Committed {
		if err := c.lead(ctx, t); err != nil {
			return err
		}
		for place, sql := range c.Rewritten {
			parsed, err := syntax.Parse(sql)
			if err != nil {
				return err
			}
			t.parts[place].SQL, t.parts[place].Node = sql, parsed[0].Node
		}
		// A statement that cannot be in a transaction stores the state once more as it begins.
		begun := c.Begun
		c.Begun = true
		if err := sc.executeHere(ctx, job, t, s, begun); err != nil {
			return err
		}
		c.Committed = true
		s.Rebuild = nil
		s.Preparation = nil
	}
	if err := c.follow(ctx); err != nil {
		return migrate.Unfinished(fmt.Errorf("%w\n  the source has the change, and its subscribers have it only in part", err))
	}
	return nil
}

// moves makes those that are not done yet, and counts each in the journal.
func (c *conductor) moves(ctx context.Context, done *int, moves []func() error) error {
	for _, move := range moves[min(*done, len(moves)):] {
		if err := move(); err != nil {
			return err
		}
		*done++
		if err := c.state.save(ctx, c.asHolder(), c.job); err != nil {
			return err
		}
	}
	return nil
}

// lead does what comes before the source's own work. A subscription must not be refreshed while its
// publisher has a shadow, so each subscriber has its turn before those that feed it.
func (c *conductor) lead(ctx context.Context, t transaction) error {
	if err := c.state.save(ctx, c.asHolder(), c.job); err != nil {
		return err
	}
	if c.state.Slow < 0 && slices.ContainsFunc(t.parts, func(p part) bool { return p.Altered() != nil }) {
		if err := c.job.AwaitCutover(ctx, wait.Sleep); err != nil {
			return err
		}
	}
	var moves []func() error
	if c.InStream() {
		moves = append(moves, func() error { return c.OpenSignal(ctx, c.fleet, patience(c.job)) })
	}
	for _, share := range slices.Backward(c.Shares) {
		if share.Before != nil {
			moves = append(moves, func() error { return c.delegate(ctx, share, beforeSource, nil) })
		}
		if c.Ways[wayKey(share.Server, inStream)].Method == migrate.Rebuild {
			moves = append(moves, func() error { return c.delegate(ctx, share, inStream, &streamed{}) })
		}
	}
	return c.moves(ctx, &c.Led, moves)
}

// follow does what comes after the source's commit, and counts the transaction as done.
func (c *conductor) follow(ctx context.Context) error {
	var moves []func() error
	for _, share := range c.Shares {
		if share.Signal != "" {
			moves = append(moves, func() error { return c.settle(ctx, share) })
		}
	}
	if c.InStream() {
		moves = append(moves, func() error { return c.CloseSignal(ctx, c.fleet, patience(c.job)) })
	}
	for _, r := range c.Resend {
		moves = append(moves, func() error { return c.resend(ctx, r) })
	}
	for _, share := range c.Shares {
		if share.Adopt != nil || share.After != nil {
			moves = append(moves, func() error { return c.finishShare(ctx, share) })
		}
	}
	if err := c.moves(ctx, &c.Followed, moves); err != nil {
		return err
	}
	return c.end(ctx)
}

func (c *conductor) end(ctx context.Context) error {
	if err := c.recall(ctx); err != nil {
		return err
	}
	return (&state{To: c.state.To, Digest: c.state.Digest}).advance(ctx, c.asHolder(), c.job, true)
}

func (c *conductor) finishShare(ctx context.Context, share subscribers.Share) error {
	node := c.fleet.Node(share.Server)
	if err := node.CatchUp(ctx, patience(c.job)); err != nil {
		return err
	}
	for _, a := range share.Adopt {
		if err := node.Adopt(ctx, a, patience(c.job)); err != nil {
			return err
		}
	}
	if share.After == nil {
		return nil
	}
	err := c.delegate(ctx, share, afterSource, nil)
	if err != nil && !migrate.Passes(c, err) { // it leaves no invalid index or half-valid constraint
		return errors.Join(err, c.on(ctx, share.Server, afterSource, share.After, func(sc *script) error { return c.job.Recall(ctx, share.Server, sc.Server, sc, false) }))
	}
	return err
}

func statementsOf(share subscribers.Share, when turn) []string {
	return map[turn][]string{beforeSource: share.Before, inStream: slices.Concat(share.At...), afterSource: share.After}[when]
}

// on loads statements on a subscriber, and releases any claim that do makes.
func (c *conductor) on(ctx context.Context, server string, when turn, statements []string, do func(*script) error) error {
	on, err := c.subscriber(ctx, server)
	if err != nil {
		return err
	}
	defer on.release()
	sc, err := c.script(ctx, on, when, statements)
	if err == nil {
		err = do(sc)
	}
	if err != nil {
		return fmt.Errorf("on %w", err)
	}
	return nil
}

func (c *conductor) delegate(ctx context.Context, share subscribers.Share, when turn, stream *streamed) error {
	return c.on(ctx, share.Server, when, statementsOf(share, when), func(sc *script) error {
		sc.stream = stream
		err := c.job.Delegate(ctx, share.Server, sc.Server, sc, c.Ways[wayKey(share.Server, when)].options(c.job.Options))
		if errors.Is(err, errRehearsed) {
			return nil
		}
		return err
	})
}

// recall takes the subscribers' runs out of their journals, with whatever they have begun.
func (c *conductor) recall(ctx context.Context) error {
	for _, share := range c.Shares {
		for _, when := range []turn{beforeSource, inStream, afterSource} {
			statements := statementsOf(share, when)
			if len(statements) == 0 {
				continue
			}
			if err := c.on(ctx, share.Server, when, statements, func(sc *script) error { return c.job.Recall(ctx, share.Server, sc.Server, sc, true) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// undoEverywhere takes back what the subscribers did ahead of a source that has failed. If the source
// has committed, it finishes instead, or gives up what a subscriber refuses.
func (s *Server) undoEverywhere(ctx context.Context, job *migrate.Job, state *state) error {
	c, err := s.conduct(job, state)
	if err != nil {
		return err
	}
	if state.swapped() {
		if err := s.undoHere(ctx, job, state); err != nil {
			return err
		}
		c.Committed, state.Rebuild = true, nil
	}
	if c.Committed {
		err := c.follow(ctx)
		if err == nil || migrate.Passes(s, err) {
			return err
		}
		job.Flaw(fmt.Errorf("the subscribers are left with only a part of the change, to be finished by hand: %w", err))
		if err := c.CloseSignal(ctx, s.fleet, patience(job)); err != nil {
			return err
		}
		return c.end(ctx)
	}
	// A subscriber's prepared constraint must not outlast the source's.
	if err := c.recall(ctx); err != nil {
		return err
	}
	if err := s.undoHere(ctx, job, state); err != nil {
		return err
	}
	if err := c.CloseSignal(ctx, s.fleet, patience(job)); err != nil {
		return err
	}
	for _, share := range c.Shares {
		if err := c.takeBack(ctx, share); err != nil {
			return err
		}
	}
	return job.SaveInFlight(ctx, nil)
}

// takeBack undoes a subscriber's early turn, once the rows that its publisher sent in the new shape have arrived.
func (c *conductor) takeBack(ctx context.Context, share subscribers.Share) error {
	node := c.fleet.Node(share.Server)
	if len(share.Stays) > 0 {
		c.job.Tell(fmt.Sprintf("%s may keep its part of this, which refuses no row: %s", share.Server, migrate.Abridge(share.Stays[0])))
	}
	for _, undo := range share.Undo {
		needed, err := postgres.Holds(ctx, node.Pool, undo.If)
		if err == nil && needed && slices.ContainsFunc(node.In, func(l *subscribers.Link) bool { return l.From != c.node }) {
			err = node.CatchUp(ctx, patience(c.job))
		}
		if err == nil && needed {
			err = c.on(ctx, share.Server, takingBack, []string{undo.SQL}, func(sc *script) error {
				return c.job.Delegate(ctx, share.Server, sc.Server, sc, way{}.options(c.job.Options))
			})
		}
		if err != nil && migrate.Passes(c, err) {
			return err
		} else if err != nil {
			c.job.Tell("cannot take a change back: " + err.Error())
		}
		if err := c.on(ctx, share.Server, takingBack, []string{undo.SQL}, func(sc *script) error { return c.job.Recall(ctx, share.Server, sc.Server, sc, true) }); err != nil {
			return err
		}
	}
	return nil
}

// runOpaque runs a statement whose effect instep cannot foresee, and fails if a subscriber would need it too.
func (sc *script) runOpaque(ctx context.Context, a *attempt, p part) error {
	if sc.fleet == nil || sc.fleet.Alone() {
		return a.runPart(ctx, p)
	}
	before, err := sc.fleet.Fingerprints(ctx, a)
	if err == nil {
		err = a.runPart(ctx, p)
	}
	if err != nil {
		return err
	}
	after, err := sc.fleet.Fingerprints(ctx, a)
	for _, table := range after {
		if harm := table.Harm(before); harm != "" {
			return fmt.Errorf("the statement at %s changes a replicated table in code that instep cannot pass on to the subscribers: %s %s\n  write that change as a statement of its own", p.origin, table.Table, harm)
		}
	}
	return err
}
