package keyreplay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
)

// maxDoubts is how many times in a row untraceable writes may spoil a comparison or a swap.
const maxDoubts = 3

type driver struct {
	job      *migrate.Job
	shadow   Shadow
	session  Session // the replayer's, outside a swap
	phases   *rebuild.Phases
	replayer *replayer
	audit    *audit
}

// Run takes a shadow from a checkpoint through to its swap.
func Run(ctx context.Context, job *migrate.Job, shadow Shadow, start Start) error {
	session, err := shadow.Session(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	d := &driver{job: job, shadow: shadow, session: session, replayer: newReplayer(), audit: newAudit(start.Log)}
	d.phases = rebuild.Start(ctx, job, shadow, d.replay)
	defer d.phases.Stop()

	if start.Resumed {
		d.replayer.doubt = "writes made while instep was away"
	}
	if err := d.copy(ctx, start); err != nil {
		return err
	}
	if err := d.phases.Index(ctx); err != nil {
		return err
	}
	if err := d.startCount(ctx); err != nil {
		return err
	}
	for spoiled := 0; spoiled < maxDoubts; {
		if _, err := d.verify(ctx, comparison{}); err != nil {
			return err
		}
		err := job.AwaitCutover(ctx, d.hold)
		if err == nil {
			err = d.phases.Swap(ctx, func() error { return d.attemptSwap(ctx) })
			spoiled++
		}
		if !errors.Is(err, rebuild.ErrDoubt) {
			return err
		}
	}
	return d.endlessDoubt()
}

// replay is a rebuild.Replay.
func (d *driver) replay(ctx context.Context, thorough bool) (rebuild.Backlog, error) {
	more, err := d.replayer.round(ctx, d.session, thorough, wholeTable)
	return rebuild.Backlog{More: more, InDoubt: d.replayer.doubt != ""}, err
}

func (d *driver) copy(ctx context.Context, start Start) error {
	walk := rebuild.NewWalk(d.phases, start.From, d.shadow.Session, func(ctx context.Context, s Session, chunk rebuild.Range) (int64, error) {
		rows, parked, err := s.Copy(ctx, chunk)
		d.replayer.park(parked)
		return rows, err
	})
	if start.Numbered {
		walk.Threads = 1
		return d.phases.Copy(ctx, walk, nil)
	}
	return d.phases.Copy(ctx, walk, func(ctx context.Context) (more bool, err error) {
		return d.replayer.round(ctx, d.session, false, walk.AwaitStarted)
	})
}

func (d *driver) hold(ctx context.Context, duration time.Duration) error {
	d.audit.held = true
	return d.phases.Follow(ctx, duration)
}

func (d *driver) endlessDoubt() error {
	return fmt.Errorf("cannot keep up with writes that name no rows, such as %s\n"+
		"  have those sessions log rows, or run the command again with --capture triggers", d.replayer.doubt)
}
