// Package online takes a rebuild from its start, or from an interruption, to its end.
//
// It creates the shadows, starts their capture, and hands them to package keyreplay, which copies, replays,
// compares and asks for the swap. The statement counts as done in the journal only after the last swap.
package online

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
	"instep/internal/migrate/rebuild/keyreplay"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/capture"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/preflight"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/alter/swap"
	"instep/internal/mysql/alter/throttle"
	"instep/internal/mysql/syntax"
	"instep/internal/words"
)

var (
	// ErrStartOver means that an interrupted rebuild had made nothing worth keeping, and has been undone.
	ErrStartOver = errors.New("start the rebuild over")
	// ErrNotReady marks a setting or privilege that has been lost since a rebuild began.
	ErrNotReady = errors.New("cannot resume")
)

// Rebuild carries out the ALTERs whose tables are swapped together. Mostly that is one.
type Rebuild struct {
	journal *journal.Journal
	job     *migrate.Job
	advance journal.Advance
	group   *shadow.Group
	swapper *swap.Swapper
}

// New describes a rebuild that is about to start, or that the journal has in flight. The journal must have the claim.
func New(db *mysql.DB, j *journal.Journal, job *migrate.Job, advance journal.Advance, specs spec.Group) *Rebuild {
	group := shadow.NewGroup(db, j.Claim(), job, advance, specs)
	return &Rebuild{journal: j, job: job, advance: advance, group: group, swapper: swap.New(group)}
}

// Start runs the rebuild from its beginning. Each table has its statement in alters, or nil if only the names of its checks change.
func (r *Rebuild) Start(ctx context.Context, alters []*syntax.Alter) error {
	if err := r.job.Enter(ctx, migrate.Preparing, 0, 0); err != nil {
		return err
	}
	if err := r.group.Save(ctx); err != nil {
		return err
	}
	if err := r.group.Create(ctx, alters); err != nil {
		return err
	}
	if err := r.journal.SaveCheckpoint(ctx, r.job.Run.ID, rebuild.Checkpoint{}); err != nil {
		return err
	}
	if err := r.group.Record(ctx, func(s *spec.Rebuild) { s.Built = true }); err != nil {
		return err
	}
	return r.run(ctx, rebuild.Checkpoint{})
}

// Resume finishes a rebuild that was interrupted, or fails with ErrStartOver.
func (r *Rebuild) Resume(ctx context.Context) error {
	for _, s := range r.group.Specs {
		s.KeepOld = s.KeepOld || r.job.Options.KeepOld && !s.Second
	}
	swapped, existing, err := r.swapper.Recover(ctx)
	if err != nil {
		return err
	}
	if swapped {
		return r.restoreCheckNames(ctx)
	}
	if len(existing) < len(r.group.Tables) || !r.group.Specs[0].Built {
		return r.startOver(ctx, existing)
	}
	from, err := r.journal.Checkpoint(ctx, r.job.Run.ID)
	if err != nil {
		return err
	}
	if err := r.job.Enter(ctx, migrate.Preparing, 0, 0); err != nil {
		return err
	}
	r.job.Tell(fmt.Sprintf("resuming the rebuild of %s, which has %s copied", r.group, words.Count(from.Rows, "row")))
	for _, t := range r.group.Tables {
		if err := t.Map(); err != nil {
			return err
		}
		if err := preflight.Require(ctx, r.group.DB, t.Spec.RelatedTables(), t.Spec.ByTriggers()); err != nil {
			return fmt.Errorf("%w: %w", ErrNotReady, err)
		}
	}
	return r.run(ctx, from)
}

// startOver drops a rebuild whose shadows are not all there. Only a second rebuild can begin again
// without the script, so only that is begun here.
func (r *Rebuild) startOver(ctx context.Context, existing []*shadow.Table) error {
	if err := r.dropShadows(ctx, existing); err != nil {
		return err
	}
	if r.group.Specs[0].Second {
		return r.restoreCheckNames(ctx)
	}
	if err := r.job.SaveInFlight(ctx, nil); err != nil {
		return err
	}
	return ErrStartOver
}

// Undo removes all that the rebuild has made. If its statement has taken effect, Undo counts that as done instead.
func (r *Rebuild) Undo(ctx context.Context) error {
	swapped, existing, err := r.swapper.Recover(ctx)
	if err != nil {
		return err
	}
	if !swapped {
		if err := r.dropShadows(ctx, existing); err != nil {
			return err
		}
	}
	if swapped || r.group.Specs[0].Second {
		return r.giveUpCheckNames(ctx)
	}
	return r.job.SaveInFlight(ctx, nil)
}

// run takes complete shadows from a checkpoint to the end.
func (r *Rebuild) run(ctx context.Context, from rebuild.Checkpoint) error {
	if err := r.group.Each(ctx, (*shadow.Table).EnsureLookupKey); err != nil {
		return err
	}
	if !from.Copied {
		if err := r.trim(ctx, from.Through); err != nil {
			return err
		}
	}
	if err := r.copyAndSwap(ctx, from); err != nil {
		return err
	}
	if err := r.swapper.Finish(ctx); err != nil {
		return err
	}
	return r.restoreCheckNames(ctx)
}

// trim removes the rows that were copied after the last checkpoint.
func (r *Rebuild) trim(ctx context.Context, after rebuild.Key) error {
	sessions, err := r.group.OpenSessions(ctx)
	if err != nil {
		return err
	}
	defer sessions.Conn().Close()
	for _, part := range splitRange(rebuild.Range{After: after}, len(sessions)) {
		s := sessions[part.table]
		if err := s.Activate(ctx); err != nil {
			return err
		}
		if err := s.Trim(ctx, part.keys); err != nil {
			return err
		}
	}
	return nil
}

// copyAndSwap has the capture and the throttle running for as long as keyreplay needs them.
func (r *Rebuild) copyAndSwap(ctx context.Context, from rebuild.Checkpoint) error {
	monitor, err := throttle.NewMonitor(r.group.DB, r.job.Options)
	if err != nil {
		return err
	}
	defer monitor.Close()
	captures, err := capture.Start(ctx, r.group, r.journal)
	if err != nil {
		return err
	}
	defer captures.Stop()

	start := keyreplay.Start{
		From:     from,
		Resumed:  from.Copied || from.Through != "",
		Numbered: slices.ContainsFunc(r.group.Tables, func(t *shadow.Table) bool { return t.Mapping.Numbered != "" }),
	}
	if captures.ReadsBinlog() {
		start.Log = writeAudit{group: r.group, captures: captures}
	}
	shadows := &shadows{group: r.group, journal: r.journal, captures: captures, monitor: monitor, swapper: r.swapper}
	return keyreplay.Run(ctx, r.job, shadows, start)
}

// dropShadows removes all that a rebuild has made before its swap.
func (r *Rebuild) dropShadows(ctx context.Context, existing []*shadow.Table) error {
	for _, t := range existing {
		if err := t.Drop(ctx); err != nil {
			return err
		}
	}
	for _, t := range r.group.Tables {
		if err := capture.DropKeyLog(ctx, r.group, t); err != nil {
			return err
		}
	}
	if err := r.group.Each(ctx, (*shadow.Table).DropPrivateSchema); err != nil {
		return err
	}
	for _, t := range r.group.Tables {
		enforce, err := t.RestoreChecks(ctx)
		if err != nil {
			return err
		}
		if enforce != "" {
			r.job.Damage = "the unfinished swap has left checks of " + t.Source().String() +
				" NOT ENFORCED; to fix that, apply: " + enforce
		}
	}
	return nil
}
