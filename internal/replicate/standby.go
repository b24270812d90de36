package replicate

import (
	"context"
	"time"

	"instep/internal/replicate/progress"
	"instep/internal/replicate/state"
	"instep/internal/wait"
)

// standbyPoll is how soon a standby notices that the copy's lock is free.
const standbyPoll = 500 * time.Millisecond

// awaitTurn returns once no process feeds the copy. Meanwhile it holds only a connection to the source.
func (c *Copy) awaitTurn(ctx context.Context, reporter progress.Reporter) error {
	source, err := c.Source(ctx)
	if err != nil {
		return err
	}
	defer source.Close()
	defer c.Stats.Standby.Store(false)
	for told := ""; ; {
		place, err := source.Inspect(ctx, nil)
		if err != nil || place.Holder == "" {
			return err
		}
		c.Stats.Standby.Store(true)
		if place.Holder != told {
			told = place.Holder
			reporter.Tell(progress.Event{Phase: state.Waiting, Message: "standing by, while it is fed by " + place.Holder})
		}
		if err := wait.Sleep(ctx, standbyPoll); err != nil {
			return err
		}
	}
}
