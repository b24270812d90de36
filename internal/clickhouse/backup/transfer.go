package backup

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Options are what every command that moves data takes.
type Options struct {
	// Threads is how many pieces are moved at once.
	Threads int
	// Progress is told how many of the bytes are done, and Warn of what a user must know. Either may
	// be called from several goroutines.
	Progress func(done, total int64)
	Warn     func(message string)
}

func (o Options) warnf(format string, args ...any) { o.Warn(fmt.Sprintf(format, args...)) }

// each runs a function on items, some at once, until one fails.
func each[T any](ctx context.Context, atOnce int, items []T, run func(context.Context, T) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, item := range items {
		group.Go(func() error {
			if err := running.Err(); err != nil {
				return err
			}
			return run(running, item)
		})
	}
	return group.Wait()
}

// meter adds up the bytes that have been moved.
type meter struct {
	done  atomic.Int64
	total int64
	tell  func(done, total int64)
}

func (m *meter) add(bytes int64) { m.tell(m.done.Add(bytes), m.total) }

// upload gives each piece of an announced backup a key, and stores those that the store lacks. It
// returns how many bytes that was.
func (s *Store) upload(ctx context.Context, m *manifest, opts Options) (int64, error) {
	stored, err := s.usable(ctx)
	if err != nil {
		return 0, err
	}
	type transfer struct {
		*part
		n int
	}
	var missing []transfer
	progress := &meter{tell: opts.Progress}
	for _, p := range partsOf(m.Objects) {
		for n := range p.Pieces {
			at := sizedSlot{slotOf(p.id, n), p.Pieces[n].Size}
			if stored[at] == "" {
				stored[at], missing = at.newKey(), append(missing, transfer{p, n})
				progress.total += at.size
			}
			p.Pieces[n].Key = stored[at]
		}
	}
	return progress.total, each(ctx, opts.Threads, missing, func(ctx context.Context, t transfer) error {
		pieces, err := cut(t.dir) // again, since the lists of all parts' files might not fit in memory
		if err != nil {
			return err
		}
		if len(pieces) != len(t.Pieces) {
			return fmt.Errorf("%s has changed since it was frozen", t.dir)
		}
		err = s.files.Put(ctx, t.Pieces[t.n].Key, func(w io.Writer) error {
			counted := &counter{Writer: w}
			err := pack(counted, slotOf(t.id, t.n), t.dir, pieces[t.n])
			if err == nil && counted.bytes != t.Pieces[t.n].Size {
				return fmt.Errorf("%s has changed since it was frozen", t.dir)
			}
			return err
		})
		if err == nil {
			progress.add(t.Pieces[t.n].Size)
		}
		return err
	})
}

type counter struct {
	io.Writer
	bytes int64
}

func (c *counter) Write(p []byte) (int, error) {
	c.bytes += int64(len(p))
	return c.Writer.Write(p)
}

// sizedSlot keeps a piece that has been cut short from being used again.
type sizedSlot struct {
	slot
	size int64
}

// usable returns the keys of the pieces that no sweep can remove from under an announced backup.
func (s *Store) usable(ctx context.Context) (map[sizedSlot]string, error) {
	lists, err := s.doomedLists(ctx)
	if err != nil {
		return nil, err
	}
	doomed := map[string]bool{}
	for _, list := range lists {
		for _, key := range list.Keys {
			doomed[key] = true
		}
	}
	entries, err := s.files.List(ctx, partsFolder)
	usable := make(map[sizedSlot]string, len(entries))
	for _, e := range entries {
		if at, ok := readPieceKey(e.Key); ok && !doomed[e.Key] {
			usable[sizedSlot{at, e.Size}] = e.Key
		}
	}
	return usable, err
}
