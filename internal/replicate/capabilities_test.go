package replicate_test

import (
	"context"
	"testing"

	"instep/internal/replicate/contract"
)

// withBoth has Prepare and Show. It passes contract.Transactional on.
type withBoth struct{ withTransactions }

func (s withBoth) Show(ctx context.Context, g *contract.Generation) error {
	return withViews{s.memorySink}.Show(ctx, g)
}

func TestSinkMustHaveEitherPrepareOrShow(t *testing.T) {
	inMemory(t, plainSink, func(p *pipeline) {
		for _, sink := range []contract.Sink{p.sink, withBoth{withTransactions{p.sink}}} {
			c := p.copy()
			c.Sink = func(context.Context) (contract.Sink, error) { return sink, nil }
			options := p.options()
			options.UntilCaughtUp = true
			err := c.Run(p.t.Context(), options)
			if !contract.Is[contract.Fatal](err) || p.sink.epoch != 0 {
				p.fatalf("a run with a %T made %d claims, and ended with: %v", sink, p.sink.epoch, err)
			}
		}
	})
}
