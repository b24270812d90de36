package replicate

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/schema"
	"instep/internal/wait"
)

// pollEvery is how often a command that waits for a run reads the copy's state.
const pollEvery = 100 * time.Millisecond

// Resync loads again the tables that a pattern matches, and waits until they are shown. It leaves
// the work to the process that feeds the copy, or does it itself if there is none.
func (c *Copy) Resync(ctx context.Context, pattern string, o Options) error {
	key, chosen := resyncPrefix+rand.Text(), Patterns{pattern}
	o.UntilCaughtUp, o.only = true, chosen
	return c.connected(ctx, func(source Source, sink Sink) error {
		stored, err := readState(ctx, sink)
		if err != nil {
			return err
		}
		tables, err := source.Tables(ctx)
		if err != nil {
			return err
		}
		if len(matching(stored.tables, chosen)) == 0 && !slices.ContainsFunc(tables, func(d change.Definition) bool { return chosen.Match(d.Table.Name) }) {
			return fmt.Errorf("no table of the pipeline matches %q", pattern)
		}
		if err := sink.Request(ctx, key, pattern); err != nil {
			return err
		}
		for told := false; ; told = true {
			place, err := source.Inspect(ctx, nil)
			if err != nil {
				return err
			}
			if place.Holder == "" {
				if err := c.Run(ctx, o); !is[Held](err) {
					return err
				}
			} else if !told {
				c.tell(o, Event{Phase: Waiting, Message: "the load is left to " + place.Holder})
			}
			if done, err := resynced(ctx, sink, key, chosen); err != nil {
				return err
			} else if done {
				c.tell(o, Event{Phase: Done, Message: "loaded again"})
				return nil
			}
			if err := wait.Sleep(ctx, pollEvery); err != nil {
				return err
			}
		}
	})
}

func matching(tables []*tableState, chosen Patterns) []*tableState {
	return slices.DeleteFunc(slices.Clone(tables), func(t *tableState) bool { return !chosen.Match(t.name()) })
}

func resynced(ctx context.Context, sink Sink, key string, chosen Patterns) (bool, error) {
	requests, err := sink.Requests(ctx)
	if err != nil || requests[key] != "" {
		return false, err
	}
	stored, err := readState(ctx, sink)
	if err != nil {
		return false, err
	}
	tables := matching(stored.tables, chosen)
	if slices.ContainsFunc(tables, func(t *tableState) bool { return t.Phase != Streaming && t.Failure == "" }) {
		return false, nil
	}
	if err := failures(tables); err != nil {
		return false, err
	}
	return true, wait.Sleep(ctx, commitEvery) // the views move just after the state is stored
}

// resync takes up requests. The next commit removes them.
func (f *follower) resync(requests Records) error {
	for key, pattern := range requests {
		f.records[key], f.urgent = "", true
		f.orphanCheckAt = time.Time{}
		for _, t := range f.tables {
			if !(Patterns{pattern}).Match(t.name()) {
				continue
			}
			f.touch(t)
			if t.Rewound {
				if err := f.release(t); err != nil {
					return err
				}
			}
			if t.problem == "" {
				t.Failure, t.retryAt = "", time.Time{}
				f.invalidate(t, "resync was asked for")
			}
			remapped := t.Mapping != currentMapping
			t.Mapping = currentMapping
			if remapped && !t.orphaned() {
				if err := f.Define(t.Source, schema.Evidence{}); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
