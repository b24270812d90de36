package keyreplay

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
)

// maxRounds is how many rounds a difference must outlive to be a fault. One would do, but for
// a cascade that changes a row and changes it back, which no capture can see.
const maxRounds = 3

// comparison says how the rows are to be compared.
type comparison struct {
	// forUnlogged is set if they have matched once. A write that was not logged is then repaired,
	// unless the next pass finds another.
	forUnlogged bool
	quiet       bool // too brief to be shown as a phase
}

// verify compares the shadow with the table until a pass finds no difference that the captured
// changes do not explain. It reports whether it had to repair a write that was not logged.
func (d *driver) verify(ctx context.Context, how comparison) (unlogged bool, err error) {
	for doubts := 0; ; how.forUnlogged = false {
		began := time.Now()
		if !how.quiet {
			if err := d.phases.Announce(ctx, migrate.Verifying); err != nil {
				return false, err
			}
		}
		if err := d.phases.CatchUp(ctx, true); err != nil {
			return false, err
		}
		v := &pass{driver: d, how: how, repair: d.replayer.doubt != "", found: make(chan []rebuild.Key, d.job.Options.Threads)}
		if v.repair {
			d.job.Tell("comparing every row to pick up " + d.replayer.doubt)
			d.replayer.doubt = ""
		}
		if err := v.run(ctx); err != nil {
			return false, err
		}
		unlogged = unlogged || v.unlogged
		switch {
		case d.replayer.doubt != "":
			doubts++
			if doubts == maxDoubts {
				return false, d.endlessDoubt()
			}
		case v.repaired == 0:
			d.audit.compared(began)
			return unlogged, nil
		}
	}
}

// pass is one comparison of every row.
type pass struct {
	driver   *driver
	how      comparison
	repair   bool // differences are expected
	repaired int
	unlogged bool // it has found a write that was not logged
	found    chan []rebuild.Key
}

func (v *pass) run(ctx context.Context) error {
	w := rebuild.NewWalk(v.driver.phases, rebuild.Checkpoint{}, v.driver.shadow.Session, func(ctx context.Context, s Session, chunk rebuild.Range) (int64, error) {
		rows, differing, err := s.Compare(ctx, chunk)
		if len(differing) > 0 {
			select {
			case v.found <- differing:
			case <-ctx.Done():
			}
		}
		return rows, err
	})
	w.Quiet = v.how.quiet
	return v.driver.phases.Compare(ctx, w, v.round)
}

// round looks again at the differences found so far. One that is mere lag is cleared by the replay of
// the change that caused it, which the capture has delivered by the end of the next catch-up.
func (v *pass) round(ctx context.Context) (more bool, err error) {
	suspects := v.driver.replayer.suspects
	for range len(v.found) {
		for _, key := range <-v.found {
			suspects[key] = 0
		}
	}
	if err := v.driver.phases.CatchUp(ctx, len(suspects) > 0); err != nil {
		return false, err
	}
	for batch := range slices.Chunk(slices.Sorted(maps.Keys(suspects)), batchKeys) {
		if err := v.recompare(ctx, batch); err != nil {
			return false, err
		}
	}
	return len(suspects) > 0 || len(v.found) > 0, nil
}

func (v *pass) recompare(ctx context.Context, keys []rebuild.Key) error {
	differing, err := v.driver.session.Recompare(ctx, keys)
	if err != nil {
		return err
	}
	ages := make([]int, len(differing))
	for i, key := range differing {
		ages[i] = v.driver.replayer.suspects[key] + 1
	}
	for _, key := range keys {
		delete(v.driver.replayer.suspects, key)
	}
	if v.repair || v.driver.replayer.doubt != "" {
		v.repaired += len(differing)
		return v.driver.replayer.replay(ctx, v.driver.session, differing, rebuild.Range{})
	}
	for i, key := range differing {
		v.driver.replayer.suspects[key] = ages[i]
		switch {
		case ages[i] < maxRounds || v.repair:
		case v.how.forUnlogged:
			v.driver.job.Tell("row " + v.driver.shadow.Describe(ctx, key) + " has had a write that was not logged; every row that differs is copied again")
			v.repair = true
			v.unlogged = true
		default:
			return v.fault(ctx, differing, key)
		}
	}
	return nil
}

func (v *pass) fault(ctx context.Context, differing []rebuild.Key, key rebuild.Key) error {
	// Replay gives the better message if a row cannot be stored as it is.
	if _, err := v.driver.session.Replay(ctx, differing, rebuild.Range{}); err != nil {
		return err
	}
	advice := "something writes to the shadow, or to the table without firing its triggers; stop it, and run the same command again"
	if v.driver.audit.needed {
		advice = "something writes to one of them with logging switched off; stop it, or run the command again with --capture triggers"
	}
	return fmt.Errorf("row %s differs between the table and its shadow, and no logged write explains it\n  %s", v.driver.shadow.Describe(ctx, key), advice)
}
