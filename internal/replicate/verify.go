package replicate

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"instep/internal/replicate/contract"

	"instep/internal/schema"
	"instep/internal/wait"
)

const (
	// mostDifferences ends the comparison of a table.
	mostDifferences = 20
	// verifyAttempts is how often a table that changes shape under the comparison is begun.
	verifyAttempts = 4
)

// Verdict is the result of comparing a table with its copy. Its fields are part of the interface.
type Verdict struct {
	Copy  string `json:"copy"`
	Table string `json:"table"`
	// Result is equal, different or unverified.
	Result      string       `json:"result"`
	Rows        int64        `json:"rows"`
	Differences []Difference `json:"differences,omitempty"`
	// Unsettled counts the rows that changed too often to be compared.
	Unsettled int    `json:"unsettled_rows,omitempty"`
	Why       string `json:"why,omitempty"`
}

// The results.
const (
	Equal      = "equal"
	Different  = "different"
	Unverified = "unverified"
)

// Difference is a row that the copy has wrong.
type Difference struct {
	// Key is the row's key, or the whole row if the table has none.
	Key string `json:"key"`
	// Kind is missing, extra or changed.
	Kind    string             `json:"kind"`
	Columns []ColumnDifference `json:"columns,omitempty"`
}

// ColumnDifference is a value that the copy has wrong. Long values are cut short.
type ColumnDifference struct {
	Name   string `json:"name"`
	Source string `json:"source"`
	Copy   string `json:"copy"`
}

// verifier compares a copy with its source while both change.
//
// A first comparison gives suspects. Each is then read from the source, and from the copy once that
// has stored all that the source had. It is cleared when the two agree. It is a difference when two
// such rounds find the same unequal rows, and neither has been written in between.
type verifier struct {
	source   Source
	sink     Sink
	patience time.Duration
	seed     maphash.Seed
	live     map[schema.Name]*schema.Table // the source's tables at the start
	fed      bool                          // as of the last wait
}

// Verify compares every table of the copy with the source. Patience bounds each wait for the copy.
func (c *Copy) Verify(ctx context.Context, patience time.Duration, report func(Verdict)) error {
	return c.connected(ctx, func(source Source, sink Sink) error {
		v := &verifier{source: source, sink: sink, patience: patience, seed: maphash.MakeSeed(), live: map[schema.Name]*schema.Table{}}
		wanted, err := source.Tables(ctx)
		if err != nil {
			return err
		}
		stored, err := v.catchUp(ctx)
		if err != nil {
			return err
		}
		var names []schema.Name
		for _, t := range stored.tables {
			names = append(names, t.name())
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
			verdict.Copy, verdict.Table = c.Name, name.String()
			if verdict.Result != Equal && !v.fed {
				verdict.Why = joined(verdict.Why, "instep run is not running, so the copy may only be behind")
			}
			report(verdict)
		}
		return nil
	})
}

func joined(first, second string) string {
	if first == "" {
		return second
	}
	return first + "; " + second
}

// catchUp returns the copy's state once it has all that the source has now, or at once if nothing
// feeds it.
func (v *verifier) catchUp(ctx context.Context) (*state, error) {
	passed, err := v.source.Horizon(ctx)
	if err != nil {
		return nil, err
	}
	return v.await(ctx, func(s *state) bool { return s.Position != nil && passed(*s.Position) })
}

var errSlow = errors.New("the copy did not catch up in time; see instep status, or raise --wait")

func (v *verifier) await(ctx context.Context, ready func(*state) bool) (*state, error) {
	for deadline := time.Now().Add(v.patience); ; {
		place, err := v.source.Inspect(ctx, nil)
		if err != nil {
			return nil, err
		}
		v.fed = place.Holder != ""
		stored, err := readState(ctx, v.sink)
		switch {
		case err != nil || !v.fed || ready(stored):
			return stored, err
		case time.Now().After(deadline):
			return stored, errSlow
		}
		if err := wait.Sleep(ctx, pollEvery); err != nil {
			return nil, err
		}
	}
}

func (s *state) named(name schema.Name) *tableState {
	if i := slices.IndexFunc(s.tables, func(t *tableState) bool { return t.name() == name }); i >= 0 {
		return s.tables[i]
	}
	return nil
}

const otherDefinition = "its definition in the source is not the one that the copy has"

// table compares one table. It returns the latest state that it has read.
func (v *verifier) table(ctx context.Context, name schema.Name, stored *state) (Verdict, *state, error) {
	why := ""
	for attempt := range verifyAttempts {
		var err error
		if attempt > 0 {
			stored, err = v.catchUp(ctx)
		}
		if t := stored.named(name); err == nil && t != nil && t.Phase != Streaming {
			stored, err = v.await(ctx, func(s *state) bool {
				t := s.named(name)
				return t == nil || t.Phase == Streaming || t.Failure != ""
			})
		}
		if err != nil && !errors.Is(err, errSlow) {
			return Verdict{}, nil, err
		}
		t := stored.named(name)
		switch {
		case t == nil:
			why = "the copy does not have it"
			continue
		case t.Phase != Streaming || t.Shown == nil:
			return Verdict{Result: Unverified, Why: "it is stale: " + statusOf(t).Why}, stored, nil
		case !v.fed && (v.live[name] == nil || !v.live[name].Describes(t.Source.Table)):
			return Verdict{Result: Unverified, Why: otherDefinition}, stored, nil
		}
		c := &comparison{verifier: v, generation: t.Shown, emptyArrays: contract.EmptiesNullArrays(v.sink) && !t.Shown.RefusesNullArrays}
		switch err := c.run(ctx); {
		case err == nil && len(c.verdict.Differences) > 0:
			c.verdict.Result = Different
			return c.verdict, stored, nil
		case err == nil:
			c.verdict.Result = Equal
			return c.verdict, stored, nil
		case errors.Is(err, ErrChanged):
			why = otherDefinition
		case is[Fault](err), errors.Is(err, ErrReload):
			why = err.Error() // unless its generation has just been replaced
		default:
			return Verdict{}, nil, err
		}
	}
	return Verdict{Result: Unverified, Why: why}, stored, nil
}
