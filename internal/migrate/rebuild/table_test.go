package rebuild_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
	"instep/internal/wait"
)

const (
	keySpace  = 60
	chunkRows = 8
)

var errDuplicate = errors.New("two rows have one value")

// rows has the one value of each key. The shadow has a unique index on it.
type rows map[rebuild.Key]int

// key gives keys whose text sorts as their numbers do.
func key(n int) rebuild.Key { return rebuild.Key(strconv.Itoa(1000 + n)) }

func within(r rebuild.Range, k rebuild.Key) bool {
	return k > r.After && (r.Through == "" || k <= r.Through)
}

func (all rows) in(r rebuild.Range) rows {
	some := maps.Clone(all)
	maps.DeleteFunc(some, func(k rebuild.Key, _ int) bool { return !within(r, k) })
	return some
}

func differing(a, b rows) (keys []rebuild.Key) {
	for n := range keySpace {
		if a[key(n)] != b[key(n)] {
			keys = append(keys, key(n))
		}
	}
	return keys
}

// table is a table with its shadow and its capture, on a server whose statements take a random time.
// It implements rebuild.Shadow and rebuild.Chunker.
type table struct {
	mu         sync.Mutex
	random     *rand.Rand
	live       rows
	shadow     rows
	lastValue  int
	writes     int // as the server counts them
	captured   int // as the capture does
	changed    map[rebuild.Key]bool
	doubt      string
	locked     bool
	checkpoint rebuild.Checkpoint

	pressure  string
	blockers  int // so many attempts at the swap get no lock
	chunks    int // that have been copied
	stepsLeft int // until kill is called
	kill      context.CancelFunc
	commit    func() error
}

func newTable(random *rand.Rand) *table {
	t := &table{random: random, live: rows{}, shadow: rows{}, changed: map[rebuild.Key]bool{}}
	for n := range keySpace {
		if n%5 != 0 {
			t.lastValue++
			t.live[key(n)] = t.lastValue
		}
	}
	return t
}

func (t *table) do(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
}

// write is one random transaction of the application. Values stay unique, and move between rows.
func (t *table) write() {
	if t.locked {
		return
	}
	a := key(t.random.IntN(keySpace))
	b := key(t.random.IntN(keySpace))
	switch t.random.IntN(3) {
	case 0:
		t.lastValue++
		t.live[a] = t.lastValue
	case 1:
		delete(t.live, a)
	default:
		t.live[a], t.live[b] = t.live[b], t.live[a]
		maps.DeleteFunc(t.live, func(_ rebuild.Key, value int) bool { return value == 0 })
		t.changed[b] = true
	}
	t.changed[a] = true
	t.writes++
	t.captured++
}

// writeUnseen changes the last row behind the capture's back.
func (t *table) writeUnseen() {
	t.lastValue++
	t.live[key(keySpace-1)] = t.lastValue
	t.writes++
}

// statement reads, takes a while, and then writes, unless the process has been killed by then.
func (t *table) statement(ctx context.Context, read func(), write func() error) error {
	var took time.Duration
	t.do(func() {
		read()
		took = time.Duration(t.random.Int64N(int64(300 * time.Millisecond)))
		t.stepsLeft--
		if t.stepsLeft == 0 {
			t.kill()
		}
	})
	if err := wait.Sleep(ctx, took); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return write()
}

func (t *table) exec(ctx context.Context, write func()) error {
	return t.statement(ctx, func() {}, func() error {
		write()
		return nil
	})
}

// swap makes an attempt, and is the oracle: the shadow that takes the table's place must equal it.
func (t *table) swap(ctx context.Context, drain func() error) error {
	return t.underLock(ctx, func() error {
		if err := drain(); err != nil {
			return err
		}
		if keys := differing(t.live, t.shadow); keys != nil {
			return fmt.Errorf("the swap has lost the writes to %v", keys)
		}
		return t.commit()
	})
}

func (t *table) underLock(ctx context.Context, work func() error) error {
	defer t.do(func() { t.locked = false })
	err := t.statement(ctx, func() {}, func() error {
		t.blockers--
		if t.blockers >= 0 {
			return migrate.ErrBlocked
		}
		t.locked = true
		return nil
	})
	if err != nil {
		return err
	}
	return work()
}

func (t *table) Size() rebuild.Size { return rebuild.Size{Rows: keySpace, MaxChunkRows: chunkRows} }

func (t *table) Save(ctx context.Context, c rebuild.Checkpoint) error {
	return t.exec(ctx, func() { t.checkpoint = c })
}

func (t *table) Pressure(context.Context) (reason string) {
	t.do(func() { reason = t.pressure })
	return reason
}

func (t *table) BuildIndexes(ctx context.Context) error { return t.exec(ctx, func() {}) }

// Boundary takes no time, since the walk calls it under a mutex, at which a simulated clock stands still.
func (t *table) Boundary(_ context.Context, after rebuild.Key, n int) (boundary rebuild.Key, _ error) {
	t.do(func() {
		if keys := slices.Sorted(maps.Keys(t.live.in(rebuild.Range{After: after}))); len(keys) >= n {
			boundary = keys[n-1]
		}
	})
	return boundary, nil
}

func (*table) Close() {}

// copyChunk has insert store the range's rows as they were when the statement began.
func (t *table) copyChunk(ctx context.Context, r rebuild.Range, insert func(rows) error) (int64, error) {
	var chunk rows
	err := t.statement(ctx, func() { chunk = t.live.in(r) }, func() error {
		if len(t.shadow.in(r)) > 0 {
			return fmt.Errorf("the chunk %v is copied over other rows", r)
		}
		t.chunks++
		return insert(chunk)
	})
	return int64(len(chunk)), err
}
