package rebuild

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"instep/internal/migrate"
)

// maxSuspicion is how many rounds a difference must outlive to be a fault. One would do, but for
// a cascade that changes a row and changes it back, which no capture can see.
const maxSuspicion = 3

// verify compares the shadow with the table until a pass finds no difference that the captured
// changes do not explain.
func (r *rebuilder) verify(ctx context.Context) error {
	for doubts := 0; ; {
		if err := r.job.Enter(ctx, migrate.Verifying, 0, r.traits.Rows); err != nil {
			return err
		}
		if err := r.replayer.catchUp(ctx, r.session, true); err != nil {
			return err
		}
		v := &pass{rebuilder: r, repair: r.replayer.doubt != "", found: make(chan []Key, r.job.Options.Threads)}
		if v.repair {
			r.job.Tell("comparing every row to pick up " + r.replayer.doubt)
			r.replayer.doubt = ""
		}
		if err := v.run(ctx); err != nil {
			return err
		}
		switch {
		case r.replayer.doubt != "":
			if doubts++; doubts == maxDoubts {
				return r.endlessDoubt()
			}
		case v.repaired == 0:
			return nil
		}
	}
}

// pass is one comparison of every row.
type pass struct {
	*rebuilder
	repair   bool // differences are expected
	repaired int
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
	if err := v.replayer.catchUp(ctx, v.session, len(suspects) > 0); err != nil {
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
		if v.replayer.suspects[key] = ages[i]; ages[i] >= maxSuspicion {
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
	return fmt.Errorf("row %s differs between the table and its shadow, and no logged write explains it\n"+
		"  something writes to one of them with logging switched off; stop it and run the same command again", v.shadow.Describe(ctx, key))
}
