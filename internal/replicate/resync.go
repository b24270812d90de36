package replicate

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/state"
	"instep/internal/wait"
)

// Resync backfills again the tables that a pattern matches, and waits until they are shown. It leaves
// the work to the process that feeds the copy, or does it itself if there is none.
func (c *Copy) Resync(ctx context.Context, pattern string, o Options) error {
	o.UntilCaughtUp = true
	o.only = mask.Patterns{pattern}
	return c.connected(ctx, func(source contract.Source, sink contract.Sink) error {
		if err := checkMatches(ctx, source, sink, pattern); err != nil {
			return err
		}
		key := state.NewResyncKey()
		if err := sink.Request(ctx, key, pattern); err != nil {
			return err
		}
		return c.awaitResync(ctx, source, sink, key, o)
	})
}

// checkMatches refuses a pattern that matches no table of the copy or of the source.
func checkMatches(ctx context.Context, source contract.Source, sink contract.Sink, pattern string) error {
	stored, err := state.Read(ctx, sink)
	if err != nil {
		return err
	}
	tables, err := source.Tables(ctx)
	if err != nil {
		return err
	}
	chosen := mask.Patterns{pattern}
	inSource := slices.ContainsFunc(tables, func(d change.Definition) bool { return chosen.Match(d.Table.Name) })
	if !inSource && len(state.Matching(stored.Tables, chosen)) == 0 {
		return fmt.Errorf("no table of the pipeline matches %q", pattern)
	}
	return nil
}

func (c *Copy) awaitResync(ctx context.Context, source contract.Source, sink contract.Sink, key string, o Options) error {
	for first := true; ; first = false {
		place, err := source.Inspect(ctx, nil)
		if err != nil {
			return err
		}
		if place.Holder == "" {
			if err := c.Run(ctx, o); !contract.Is[contract.Held](err) {
				return err
			}
		} else if first {
			c.reporter(o).Tell(progress.Event{Phase: state.Waiting, Message: "the load is left to " + place.Holder})
		}
		done, err := resynced(ctx, sink, key, o.only)
		if err != nil {
			return err
		}
		if done {
			c.reporter(o).Tell(progress.Event{Phase: state.Done, Message: "loaded again"})
			return nil
		}
		if err := wait.Sleep(ctx, state.PollEvery); err != nil {
			return err
		}
	}
}

// resynced reports whether a request has been taken up, and its tables are shown.
func resynced(ctx context.Context, sink contract.Sink, key string, chosen mask.Patterns) (bool, error) {
	requests, err := sink.Requests(ctx)
	if err != nil || requests[key] != "" {
		return false, err
	}
	stored, err := state.Read(ctx, sink)
	if err != nil {
		return false, err
	}
	tables := state.Matching(stored.Tables, chosen)
	if slices.ContainsFunc(tables, func(t *state.Table) bool { return t.Phase != state.Streaming && t.Failure == "" }) {
		return false, nil
	}
	if err := failures(tables); err != nil {
		return false, err
	}
	return true, wait.Sleep(ctx, commitEvery) // the views move just after the state is stored
}
