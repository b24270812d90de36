package replicate_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/verify"
)

func (p *pipeline) verify() string {
	var verdicts []string
	err := p.copy().Verify(p.t.Context(), time.Minute, func(v verify.Verdict) {
		var differences []string
		for _, d := range v.Differences {
			differences = append(differences, d.Kind+" "+d.Key)
		}
		slices.Sort(differences)
		verdicts = append(verdicts, fmt.Sprint(v.Table, " ", v.Result, " ", differences))
	})
	if err != nil {
		p.fatalf("verify: %v", err)
	}
	return strings.Join(verdicts, "; ")
}

func TestVerifyFindsWhatTheLogDidNotTellAndResyncRepairsIt(t *testing.T) {
	const equal = "public.keyed equal []; public.keyless equal []"
	inMemory(t, plainSink, func(p *pipeline) {
		p.source.run(
			create("1", "keyed"), put("1", "a", "1"), put("1", "b", "1"), put("1", "c", "1"),
			create("2", "keyless"), dropKey("2"), put("2", "a", "1"), put("2", "b", "1"),
		)
		p.catchUp()
		if got := p.verify(); got != equal {
			p.fatalf("at first: %s", got)
		}

		unlogged := func(tx *transaction) { tx.events = nil }
		p.source.run(together(remove("1", "a"), put("1", "b", "2"), put("1", "d", "1"), put("2", "a", "2"), unlogged))
		want := `public.keyed different [changed key=\x62 extra key=\x61 missing key=\x64]; ` +
			`public.keyless different [extra key=\x61, value=\x31 missing key=\x61, value=\x32]`
		if got := p.verify(); got != want {
			p.fatalf("got %s, want %s", got, want)
		}

		if err := p.copy().Resync(p.t.Context(), "*", p.options()); err != nil {
			p.fatalf("resync: %v", err)
		}
		if got := p.verify(); got != equal {
			p.fatalf("after a resync: %s", got)
		}
	})
}

// losingSource loses its connection at the second wait for the copy. It passes contract.Source on.
type losingSource struct {
	*sourceConnection
	waits int
}

var errLost = errors.New("the connection was lost")

func (s *losingSource) Horizon(ctx context.Context) (func(change.Position) bool, error) {
	s.waits++
	if s.waits > 1 {
		return nil, errLost
	}
	return s.sourceConnection.Horizon(ctx)
}

func TestVerifyReportsAConnectionThatIsLostBetweenAttempts(t *testing.T) {
	inMemory(t, plainSink, func(p *pipeline) {
		p.source.run(create("1", "not_copied_yet"))
		c := p.copy()
		c.Source = func(context.Context) (contract.Source, error) {
			return &losingSource{sourceConnection: &sourceConnection{source: p.source}}, nil
		}
		err := c.Verify(p.t.Context(), time.Minute, func(v verify.Verdict) { p.fatalf("there is a verdict: %v", v) })
		if !errors.Is(err, errLost) {
			p.fatalf("verify ended with: %v", err)
		}
	})
}
