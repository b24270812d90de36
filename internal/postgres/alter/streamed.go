package alter

import (
	"context"
	"errors"
	"slices"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/subscribers"
)

// errRehearsed ends a subscriber's run at the point where the stream takes over.
var errRehearsed = errors.New("rehearsed")

// streamed is a subscriber's transaction that the source's signal will commit. Its run prepares it,
// and rehearses its last step. A shadow needs no process meanwhile: its trigger keeps it current.
type streamed struct {
	// statements are those of the last step.
	statements []string
	// plain says that it has been found brief, and is run as written whatever its tables' size by now.
	plain bool
	// committed says that the signal has come.
	committed bool
}

func (s *streamed) passed() bool { return s != nil && s.committed }

// rehearse records what an attempt does, and has it rolled back.
func (s *streamed) rehearse(a *attempt, do func() error) error {
	s.statements = nil
	a.record = func(sql ...string) { s.statements = append(s.statements, sql...) }
	if err := do(); err != nil {
		return err
	}
	return errRehearsed
}

// arm readies the subscribers for the signals of a transaction that is about to commit. A statement
// that failed in the stream would stop it, so each is first tried there.
func (s *Server) arm(ctx context.Context, job *migrate.Job, state *state) error {
	if state.Spread == nil {
		return nil
	}
	c, err := s.conduct(job, state)
	if err != nil {
		return err
	}
	for _, share := range c.Shares {
		if share.Signal == "" {
			continue
		}
		slow := c.Ways[wayKey(share.Server, inStream)].Method != ""
		node := s.fleet.Node(share.Server)
		stream := &streamed{plain: !slow}
		groups := slices.Clone(share.At)
		if err := node.CatchUp(ctx, patience(job)); err != nil {
			return err
		}
		if slices.ContainsFunc(groups, func(group []string) bool { return group != nil }) {
			err = c.delegate(ctx, share, inStream, stream)
		}
		// The rehearsal lacks the rows that the source's transaction writes.
		if class := postgres.Class(err); err != nil && (slow || !c.Writes || class != postgres.ClassData && class != postgres.ClassIntegrity) {
			return err
		}
		if slow {
			groups[slices.IndexFunc(groups, func(group []string) bool { return group != nil })] = stream.statements
		}
		err = nil
		if !node.Slony() {
			if err := c.Arm(ctx, node, groups, job.Options.LockTimeout); err != nil {
				return err
			}
		}
	}
	return nil
}

// settle waits until a subscriber has had the signals, and ends its run.
func (c *conductor) settle(ctx context.Context, share subscribers.Share) error {
	node := c.fleet.Node(share.Server)
	if err := node.CatchUp(ctx, patience(c.job)); err != nil {
		return err
	}
	if err := c.CheckSignalled(ctx, node); err != nil || c.Ways[wayKey(share.Server, inStream)].Method == "" {
		return err
	}
	return c.delegate(ctx, share, inStream, &streamed{committed: true})
}
