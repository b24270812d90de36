// Package verify compares a copy with its source while both change.
//
// A first comparison gives suspects. Each is then read from the source, and from the copy once that
// has stored all that the source had. It is cleared when the two agree. It is a difference when two
// such rounds find the same unequal rows, and neither has been written in between.
package verify

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"instep/internal/replicate/contract"
	"instep/internal/replicate/state"
	"instep/internal/schema"
	"instep/internal/wait"
)

const (
	// mostDifferences ends the comparison of a table.
	mostDifferences = 20
	// attempts is how often a table that changes shape under the comparison is begun.
	attempts = 4
)

// verifier compares one copy, table by table.
type verifier struct {
	source  contract.Source
	sink    contract.Sink
	timeout time.Duration
	seed    maphash.Seed
	live    map[schema.Name]*schema.Table // the source's tables at the start
	fed     bool                          // as of the last wait
}

// Run compares every table of a copy with its source, and reports a verdict on each, which lacks the
// copy's name. The timeout bounds each wait for the copy.
func Run(ctx context.Context, source contract.Source, sink contract.Sink, timeout time.Duration, report func(Verdict)) error {
	v := &verifier{source: source, sink: sink, timeout: timeout, seed: maphash.MakeSeed(), live: map[schema.Name]*schema.Table{}}
	wanted, err := source.Tables(ctx)
	if err != nil {
		return err
	}
	stored, err := v.catchUp(ctx)
	if err != nil {
		return err
	}
	var names []schema.Name
	for _, t := range stored.Tables {
		names = append(names, t.Name())
	}
	for _, d := range wanted {
		v.live[d.Table.Name] = d.Table
		if !slices.Contains(names, d.Table.Name) {
			names = append(names, d.Table.Name)
		}
	}
	for _, name := range names {
		var verdict Verdict
		verdict, stored, err = v.table(ctx, name, stored)
		if err != nil {
			return fmt.Errorf("cannot compare %s: %w", name, err)
		}
		verdict.Table = name.String()
		if verdict.Result != Equal && !v.fed {
			verdict.Why = joined(verdict.Why, "instep run is not running, so the copy may only be behind")
		}
		report(verdict)
	}
	return nil
}

func joined(first, second string) string {
	if first == "" {
		return second
	}
	return first + "; " + second
}

// catchUp returns the copy's state once it has all that the source has now, or at once if nothing
// feeds it.
func (v *verifier) catchUp(ctx context.Context) (*state.State, error) {
	passed, err := v.source.Horizon(ctx)
	if err != nil {
		return nil, err
	}
	return v.await(ctx, func(s *state.State) bool {
		return s.Checkpoint.Position != nil && passed(*s.Checkpoint.Position)
	})
}

var errSlow = errors.New("the copy did not catch up in time; see instep status, or raise --wait")

func (v *verifier) await(ctx context.Context, ready func(*state.State) bool) (*state.State, error) {
	for deadline := time.Now().Add(v.timeout); ; {
		place, err := v.source.Inspect(ctx, nil)
		if err != nil {
			return nil, err
		}
		v.fed = place.Holder != ""
		stored, err := state.Read(ctx, v.sink)
		switch {
		case err != nil || !v.fed || ready(stored):
			return stored, err
		case time.Now().After(deadline):
			return stored, errSlow
		}
		if err := wait.Sleep(ctx, state.PollEvery); err != nil {
			return nil, err
		}
	}
}

const otherDefinition = "its definition in the source is not the one that the copy has"

// table compares one table. It returns the latest state that it has read.
func (v *verifier) table(ctx context.Context, name schema.Name, stored *state.State) (Verdict, *state.State, error) {
	why := ""
	for attempt := range attempts {
		var err error
		stored, err = v.awaitTable(ctx, name, stored, attempt > 0)
		if err != nil && !errors.Is(err, errSlow) {
			return Verdict{}, nil, err
		}
		t := stored.Named(name)
		switch {
		case t == nil:
			why = "the copy does not have it"
			continue
		case t.Phase != state.Streaming || t.Shown == nil:
			return Verdict{Result: Unverified, Why: "it is stale: " + t.WhyStale()}, stored, nil
		case !v.fed && (v.live[name] == nil || !v.live[name].Describes(t.Source.Table)):
			return Verdict{Result: Unverified, Why: otherDefinition}, stored, nil
		}
		c := &comparison{
			source: v.source, sink: v.sink, seed: v.seed, catchUp: v.catchUp,
			generation: t.Shown, emptyArrays: contract.EmptiesNullArrays(v.sink) && !t.Shown.RefusesNullArrays,
		}
		err = c.run(ctx)
		switch {
		case err == nil && len(c.verdict.Differences) > 0:
			c.verdict.Result = Different
			return c.verdict, stored, nil
		case err == nil:
			c.verdict.Result = Equal
			return c.verdict, stored, nil
		case errors.Is(err, contract.ErrChanged):
			why = otherDefinition
		case contract.ConcernsOneTable(err):
			why = err.Error() // unless its generation has just been replaced
		default:
			return Verdict{}, nil, err
		}
	}
	return Verdict{Result: Unverified, Why: why}, stored, nil
}

// awaitTable returns the copy's state once a table is no longer being backfilled. Outdated says that
// the state in hand will not do. With errSlow it returns the last state that it has read.
func (v *verifier) awaitTable(ctx context.Context, name schema.Name, stored *state.State, outdated bool) (*state.State, error) {
	if outdated {
		var err error
		stored, err = v.catchUp(ctx)
		if err != nil {
			return stored, err
		}
	}
	if t := stored.Named(name); t == nil || t.Phase == state.Streaming {
		return stored, nil
	}
	return v.await(ctx, func(s *state.State) bool {
		t := s.Named(name)
		return t == nil || t.Phase == state.Streaming || t.Failure != ""
	})
}
