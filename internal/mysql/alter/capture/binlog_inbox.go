package capture

import (
	"context"
	"sync"

	"instep/internal/mysql/binlog"
)

// inbox passes changes from the goroutine that reads the binary log to the one that replays them.
// The reader waits while it is full, which bounds memory.
type inbox struct {
	mu      sync.Mutex
	changed *sync.Cond
	changes *changeSet
	read    binlog.Position // how far the log has been read
	sawDDL  bool
	err     error // why the reading has ended
}

func newInbox(from binlog.Position) *inbox {
	b := &inbox{changes: newChangeSet(), read: from}
	b.changed = sync.NewCond(&b.mu)
	return b
}

// put waits for room, and has add change the inbox's changes.
func (b *inbox) put(add func(*changeSet)) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.changes.full() && b.err == nil {
		b.changed.Broadcast()
		b.changed.Wait()
	}
	add(b.changes)
	return b.err
}

// noteDDL has the next take say that the catalog may have changed.
func (b *inbox) noteDDL() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sawDDL = true
}

func (b *inbox) reached(at binlog.Position) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.read = at
	b.changed.Broadcast()
}

// fail ends every wait, present or future, with the first error that it is given.
func (b *inbox) fail(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil {
		b.err = err
	}
	b.changed.Broadcast()
}

// isBehind reports whether a take up to the position would wait.
func (b *inbox) isBehind(upTo binlog.Position) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.isBehindLocked(upTo)
}

func (b *inbox) isBehindLocked(upTo binlog.Position) bool {
	return b.read.Before(upTo) && !b.changes.full() && b.err == nil
}

// delivery is what one take gives.
type delivery struct {
	changes *changeSet
	more    bool // the inbox was full before the position was reached
	sawDDL  bool
}

// take waits until the log has been read up to a position, or the inbox is full, and empties it.
// A scan is costly, so it is handed over only with the last delivery of a thorough take.
func (b *inbox) take(ctx context.Context, upTo binlog.Position, thorough bool) (delivery, error) {
	stopWaking := context.AfterFunc(ctx, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.changed.Broadcast()
	})
	defer stopWaking()
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.isBehindLocked(upTo) && ctx.Err() == nil {
		b.changed.Wait()
	}
	if ctx.Err() != nil {
		return delivery{}, context.Cause(ctx)
	}
	d := delivery{changes: b.changes, more: b.read.Before(upTo), sawDDL: b.sawDDL}
	b.changes = newChangeSet()
	b.sawDDL = false
	if !thorough || d.more {
		b.changes.scan = d.changes.scan
		d.changes.scan = false
	}
	b.changed.Broadcast()
	return d, b.err
}
