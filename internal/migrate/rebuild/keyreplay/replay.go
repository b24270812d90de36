package keyreplay

import (
	"context"
	"maps"
	"slices"
	"sync"

	"instep/internal/migrate/rebuild"
)

// batchKeys keeps one replay short, since the swap can let the writers go only between two.
const batchKeys = 250

// replayer applies captured changes to the shadow. Only park may be called concurrently.
type replayer struct {
	mu     sync.Mutex
	parked map[rebuild.Key]struct{}

	// doubt describes a change that only a comparison of every row can find.
	doubt string
	// suspects maps keys that were seen to differ to the number of rounds that they have
	// outlived. Replaying a key clears it.
	suspects map[rebuild.Key]int
}

func newReplayer() *replayer {
	return &replayer{parked: map[rebuild.Key]struct{}{}, suspects: map[rebuild.Key]int{}}
}

func (p *replayer) park(keys []rebuild.Key) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, key := range keys {
		p.parked[key] = struct{}{}
	}
}

func (p *replayer) unpark() []rebuild.Key {
	p.mu.Lock()
	defer p.mu.Unlock()
	keys := slices.Sorted(maps.Keys(p.parked))
	clear(p.parked)
	return keys
}

// copiedRange waits for the chunks in flight and returns the range that has been copied, if any has.
type copiedRange func(ctx context.Context) (copied rebuild.Range, ok bool, err error)

func wholeTable(context.Context) (rebuild.Range, bool, error) { return rebuild.Range{}, true, nil }

// round replays what has changed, and reports whether the capture held some of it back.
func (p *replayer) round(ctx context.Context, s Session, thorough bool, awaitCopied copiedRange) (more bool, err error) {
	changes, err := s.Collect(ctx, thorough)
	if err != nil {
		return false, err
	}
	if changes.Doubt != "" {
		p.doubt = changes.Doubt
	}
	parked := p.unpark()
	if changes.Keys == nil && len(parked) == 0 {
		return changes.More, nil
	}
	copied, ok, err := awaitCopied(ctx)
	if err != nil || !ok {
		return changes.More, err
	}
	if changes.Keys != nil {
		for keys, err := range changes.Keys {
			if err == nil {
				err = p.replay(ctx, s, keys, copied)
			}
			if err != nil {
				return false, err
			}
		}
	}
	return changes.More, p.replay(ctx, s, parked, copied)
}

func (p *replayer) replay(ctx context.Context, s Session, keys []rebuild.Key, within rebuild.Range) error {
	for batch := range slices.Chunk(keys, batchKeys) {
		parked, err := s.Replay(ctx, batch, within)
		if err != nil {
			return err
		}
		p.park(parked)
		for _, key := range batch {
			delete(p.suspects, key)
		}
	}
	return nil
}

// replayLocked replays what is left to collect while the writers are stopped.
func (p *replayer) replayLocked(ctx context.Context, s Session) error {
	for {
		more, err := p.round(ctx, s, true, wholeTable)
		if err != nil || !more {
			return err
		}
	}
}

// drain makes the shadow equal to a table that has no writers. Parked rows come back as their
// stale blockers are replayed; with nothing stale left, a collision is a true duplicate.
func (p *replayer) drain(ctx context.Context, s Session) error {
	for {
		if err := p.replayLocked(ctx, s); err != nil {
			return err
		}
		if p.doubt != "" {
			return rebuild.ErrDoubt
		}
		if len(p.parked) == 0 {
			return nil
		}
	}
}
