package rebuild

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"instep/internal/migrate"
)

// maxSuspicion is how many rounds a difference must outlive to be a fault. One would do, but for
// a cascade that changes a row and changes it back, which no capture can see.
const maxSuspicion = 3

// comparison says how the rows are to be compared.
type comparison struct {
	// forUnlogged is set if they have matched once. A write that was not logged is then repaired,
	// unless the next pass finds another.
	forUnlogged bool
	quiet       bool // too brief to be shown as a phase
}

// verify compares the shadow with the table until a pass finds no difference that the captured
// changes do not explain. It reports whether it had to repair a write that was not logged.
func (r *rebuilder) verify(ctx context.Context, how comparison) (unlogged bool, err error) {
	for doubts := 0; ; how.forUnlogged = false {
		began := time.Now()
		if !how.quiet {
			if err := r.job.Enter(ctx, migrate.Verifying, 0, r.traits.Rows); err != nil {
				return false, err
			}
		}
		if err := r.catchUp(ctx, true); err != nil {
			return false, err
		}
		v := &pass{rebuilder: r, comparison: how, repair: r.replayer.doubt != "", found: make(chan []Key, r.job.Options.Threads)}
		if v.repair {
			r.job.Tell("comparing every row to pick up " + r.replayer.doubt)
			r.replayer.doubt = ""
		}
		if err := v.run(ctx); err != nil {
			return false, err
		}
		unlogged = unlogged || v.unlogged
		switch {
		case r.replayer.doubt != "":
			doubts++
			if doubts == maxDoubts {
				return false, r.endlessDoubt()
			}
		case v.repaired == 0:
			r.audit.compared(began)
			return unlogged, nil
		}
	}
}

// pass is one comparison of every row.
type pass struct {
	*rebuilder
	comparison
	repair   bool // differences are expected
	repaired int
	unlogged bool // it has found a write that was not logged
	found    chan []Key
}

func (v *pass) run(ctx context.Context) error {
	w := v.newWalk(Checkpoint{}, v.job.Options.Threads, func(ctx context.Context, s Session, chunk Range) (int64, error) {
		rows, differing, err := s.Compare(ctx, chunk)
		if len(differing) > 0 {
			select {
			case v.found <- differing:
			case <-ctx.Done():
			}
		}
		return rows, err
	})
	w.quiet = v.quiet
	err := beside(ctx, w.run, v.round)
	for more := true; err == nil && more; {
		more, err = v.round(ctx)
	}
	v.traits.Rows = w.checkpoint().Rows
	return err
}

// round settles the differences found so far. One that is mere lag is cleared by the replay of
// the change that caused it, which the capture has delivered by the end of the next catch-up.
func (v *pass) round(ctx context.Context) (more bool, err error) {
	suspects := v.replayer.suspects
	for range len(v.found) {
		for _, key := range <-v.found {
			suspects[key] = 0
		}
	}
	if err := v.catchUp(ctx, len(suspects) > 0); err != nil {
		return false, err
	}
	for batch := range slices.Chunk(slices.Sorted(maps.Keys(suspects)), batchKeys) {
		if err := v.settle(ctx, batch); err != nil {
			return false, err
		}
	}
	return len(suspects) > 0 || len(v.found) > 0, nil
}

func (v *pass) settle(ctx context.Context, keys []Key) error {
	differing, err := v.session.Recompare(ctx, keys)
	if err != nil {
		return err
	}
	ages := make([]int, len(differing))
	for i, key := range differing {
		ages[i] = v.replayer.suspects[key] + 1
	}
	for _, key := range keys {
		delete(v.replayer.suspects, key)
	}
	if v.repair || v.replayer.doubt != "" {
		v.repaired += len(differing)
		return v.replayer.replay(ctx, v.session, differing, Range{})
	}
	for i, key := range differing {
		v.replayer.suspects[key] = ages[i]
		switch {
		case ages[i] < maxSuspicion || v.repair:
		case v.forUnlogged:
			v.job.Tell("row " + v.shadow.Describe(ctx, key) + " has had a write that was not logged; every row that differs is copied again")
			v.repair = true
			v.unlogged = true
		default:
			return v.fault(ctx, differing, key)
		}
	}
	return nil
}

func (v *pass) fault(ctx context.Context, differing []Key, key Key) error {
	// Replay gives the better message if a row cannot be stored as it is.
	if _, err := v.session.Replay(ctx, differing, Range{}); err != nil {
		return err
	}
	advice := "something writes to the shadow, or to the table without firing its triggers; stop it, and run the same command again"
	if v.traits.MissesUnlogged {
		advice = "something writes to one of them with logging switched off; stop it, or run the command again with --capture triggers"
	}
	return fmt.Errorf("row %s differs between the table and its shadow, and no logged write explains it\n  %s", v.shadow.Describe(ctx, key), advice)
}
