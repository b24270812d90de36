package replicate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"instep/internal/schema"
	"instep/internal/wait"
)

// Copy is one copy of a pipeline.
type Copy struct {
	Name   string
	Tables Patterns
	Mask   Mask
	Typing Typing
	// Retention is how long a mirror keeps a table that the source has dropped, if not DefaultRetention.
	Retention time.Duration
	// Source and Sink connect anew each time.
	Source func(context.Context) (Source, error)
	Sink   func(context.Context) (Sink, error)
	Stats  Stats

	strains map[schema.TableID]spell
}

func (c *Copy) retention() time.Duration { return cmp.Or(c.Retention, DefaultRetention) }

type spell struct{ first, last time.Time }

// strainPatience is how long one table's Strain may hold up the whole copy.
const strainPatience = 2 * time.Minute

// lasts notes a table's Strain, and reports whether it has gone on for too long.
func (c *Copy) lasts(id schema.TableID) bool {
	s, now := c.strains[id], time.Now()
	if now.Sub(s.last) > strainPatience {
		s.first = now
	}
	s.last = now
	if c.strains == nil {
		c.strains = map[schema.TableID]spell{}
	}
	c.strains[id] = s
	return now.Sub(s.first) > strainPatience
}

// Stats are a running copy's figures.
type Stats struct {
	Connected                          atomic.Bool
	Changes, Loaded, Reloads, Restarts atomic.Int64
	Tables, Stale, Failed              atomic.Int64
	// Complete is the time of the stored position, in microseconds since 1970.
	Complete atomic.Int64
}

// Options steer a run.
type Options struct {
	// UntilCaughtUp ends the run once the copy shows all that was committed before it began.
	UntilCaughtUp bool
	// AllowDrop removes the copied tables that the source still has and the pipeline no longer lists.
	AllowDrop bool
	// Threads is how many chunks are loaded at once, and ChunkRows about how large they are.
	Threads, ChunkRows int
	// LoadRate limits the rows loaded a second, unless it is 0.
	LoadRate int
	// RetryFor is how long a run that should end goes on trying to connect.
	RetryFor time.Duration
	Observe  func(Event)

	only Patterns // the tables whose failure fails the run; by default all
}

// Event is news of a run. Its fields are part of the interface.
type Event struct {
	Time    time.Time `json:"time"`
	Phase   Phase     `json:"phase"`
	Copy    string    `json:"copy"`
	Table   string    `json:"table,omitempty"`
	Rows    int64     `json:"rows,omitempty"`
	Total   int64     `json:"total_rows,omitempty"`
	Rate    int64     `json:"rows_per_second,omitempty"`
	ETA     int64     `json:"eta_seconds,omitempty"`
	Message string    `json:"message,omitempty"`
}

func (c *Copy) tell(o Options, e Event) {
	e.Time, e.Copy = time.Now(), c.Name
	o.Observe(e)
}

// The pause before connecting again doubles between these.
const (
	firstBackOff = 100 * time.Millisecond
	lastBackOff  = 10 * time.Second
)

// Run feeds the copy. It connects again after any error that may pass.
func (c *Copy) Run(ctx context.Context, o Options) error {
	backOff := firstBackOff
	lastWorked := time.Now()
	everLocked := false
	for {
		f := newFollower(c, o)
		err := f.run(ctx)
		c.Stats.Connected.Store(false)
		if f.progressed {
			backOff, lastWorked = firstBackOff, time.Now()
		}
		// After a lost connection the holder may be our own last session, not yet timed out.
		heldByOther := is[Held](err) && !everLocked
		everLocked = everLocked || f.locked
		switch {
		case err == nil:
			c.tell(o, Event{Phase: Done, Message: "caught up"})
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case heldByOther || is[Fatal](err) || is[Rewind](err) || o.UntilCaughtUp && time.Since(lastWorked) > o.RetryFor:
			return err
		}
		c.Stats.Restarts.Add(1)
		c.tell(o, Event{Phase: Retrying, Message: fmt.Sprintf("%v; trying again in %s", err, backOff)})
		if err := wait.Sleep(ctx, backOff); err != nil {
			return err
		}
		backOff = min(2*backOff, lastBackOff)
	}
}

// connected calls work with both ends of the copy.
func (c *Copy) connected(ctx context.Context, work func(Source, Sink) error) error {
	source, err := c.Source(ctx)
	if err != nil {
		return err
	}
	defer source.Close()
	sink, err := c.Sink(ctx)
	if err != nil {
		return err
	}
	defer sink.Close()
	return work(source, sink)
}

// failures describes the tables that have failed, or returns nil.
func failures(tables []*tableState) error {
	var errs []error
	for _, t := range tables {
		if t.Failure != "" {
			errs = append(errs, fmt.Errorf("%s is not up to date: %s", t.name(), t.Failure))
		}
	}
	if errs == nil {
		return nil
	}
	return Fatal{Err: errors.Join(errs...)}
}
