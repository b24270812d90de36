package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"instep/internal/blob"
)

// gated asks before each step on a store. Deleting a file is a step.
type gated struct {
	blob.Store
	gate func(step string) error
}

func (g gated) Put(ctx context.Context, key string, fill func(io.Writer) error) error {
	if strings.HasSuffix(key, ".beat") {
		return g.Store.Put(ctx, key, fill)
	}
	return g.Store.Put(ctx, key, func(w io.Writer) error { return errors.Join(fill(w), g.gate("put "+key)) })
}

func (g gated) Read(ctx context.Context, key string) ([]byte, error) {
	if err := g.gate("read " + key); err != nil {
		return nil, err
	}
	return g.Store.Read(ctx, key)
}

func (g gated) List(ctx context.Context, folder string) ([]blob.Entry, error) {
	if err := g.gate("list " + folder); err != nil {
		return nil, err
	}
	return g.Store.List(ctx, folder)
}

func (g gated) Delete(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if err := g.gate("delete " + key); err != nil {
			return err
		}
		if err := g.Store.Delete(ctx, []string{key}); err != nil {
			return err
		}
	}
	return nil
}

// save does to a store all that a create does, with parts that are one small file each.
func save(ctx context.Context, s *Store, name string, dirs ...string) error {
	o := &object{Database: "d", Name: "t", Definition: "CREATE TABLE d.t (x UInt8)"}
	for i, dir := range dirs {
		o.Parts = append(o.Parts, &part{Name: fmt.Sprintf("all_%d_%[1]d_0", i), dir: dir})
		if err := o.Parts[i].identify(); err != nil {
			return err
		}
	}
	m, a := &manifest{Databases: []database{{Name: "d"}}, Objects: []*object{o}}, newAttempt(name, time.Now())
	stop, err := s.announce(ctx, a, m)
	if err != nil {
		return err
	}
	defer stop()
	if _, err := s.upload(ctx, m, Options{Threads: 1, Progress: func(int64, int64) {}}); err != nil {
		return err
	}
	return s.commit(ctx, a, m)
}

// revoke is a delete whose clock says that the backup's process is dead.
func revoke(ctx context.Context, s *Store, name string) error {
	running, backups, err := s.allTraces(ctx)
	if err == nil {
		_, err = s.remove(ctx, named(slices.Concat(running, backups), name), false)
	}
	return err
}

var errDied = errors.New("died")

// interleave runs actors one step at a time in a random order, with long stalls. One that is mortal may
// fail from some step on. It returns their errors, and the steps.
func interleave(s *Store, random *rand.Rand, mortal func(int) bool, actors ...func(*Store) error) (failures []error, steps []string) {
	failures = make([]error, len(actors))
	turns, yielded := make([]chan error, len(actors)), make(chan bool)
	var alive []int
	for i, act := range actors {
		turns[i], alive = make(chan error), append(alive, i)
		go func() {
			fate := <-turns[i]
			failures[i] = act(&Store{gated{s.files, func(step string) error {
				if fate == nil {
					yielded <- true
					fate, steps = <-turns[i], append(steps, fmt.Sprint(i, " ", step))
				}
				return fate
			}}})
			yielded <- false
		}()
	}
	for at := 0; len(alive) > 0; {
		if at >= len(alive) || random.IntN(4) == 0 {
			at = random.IntN(len(alive))
		}
		var fate error
		if mortal(alive[at]) && random.IntN(50) == 0 {
			fate = errDied
		}
		turns[alive[at]] <- fate
		if !<-yielded {
			alive = slices.Delete(alive, at, at+1)
		}
	}
	return failures, steps
}

func TestSweepsBesideBackups(t *testing.T) {
	t.Parallel()
	ctx, dirs := t.Context(), []string{t.TempDir(), t.TempDir(), t.TempDir()}
	w := &world{T: t}
	for _, dir := range dirs {
		w.must(os.WriteFile(filepath.Join(dir, "checksums.txt"), []byte(dir), 0o600))
	}
	seeds := 60
	if testAll {
		seeds = 20000
	}
	for seed := range seeds {
		w.dir = filepath.Join(dirs[0]+"-stores", "store")
		w.store = &Store{blob.NewFolder(w.dir)}
		w.must(save(ctx, w.store, "old", dirs[0], dirs[1]))
		failures, steps := interleave(w.store, rand.New(rand.NewPCG(uint64(seed), 1)), func(actor int) bool { return actor != 0 },
			func(s *Store) error { return save(ctx, s, "new", dirs[0], dirs[2]) },
			func(s *Store) error { return revoke(ctx, s, "old") },
			func(s *Store) error { _, err := s.Prune(ctx, PruneOptions{Keep: 9}); return err },
			func(s *Store) error { return save(ctx, s, "other", dirs[1], dirs[2]) },
			func(s *Store) error {
				if seed%2 == 0 {
					return nil
				}
				return revoke(ctx, s, "other")
			})
		if failures[0] != nil {
			t.Fatalf("seed %d: %v after\n%s", seed, failures[0], strings.Join(steps, "\n"))
		}
		// Only one that dies within its commit, while it is being deleted, can be left listed without its parts.
		if seed%2 == 1 && errors.Is(failures[3], errDied) {
			w.must(revoke(ctx, w.store, "other"))
		}
		if faults := w.faultsOf(""); faults != "" || !strings.Contains(w.states(), "new complete") {
			t.Fatalf("seed %d: %s, with %s, after\n%s", seed, faults, w.states(), strings.Join(steps, "\n"))
		}
		for _, name := range []string{"old", "new", "other"} {
			w.must(revoke(ctx, w.store, name))
		}
		if left := w.glob("*/*"); len(left) > 0 {
			t.Fatalf("seed %d: %q are left", seed, left)
		}
	}
}

func TestUnfinishedBackups(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sixRows("t", compact)
	plain, uploads := w.store, 0
	opts := CreateOptions{Options: w.options()}
	opts.Threads = 1
	_, err := (&Store{gated{plain.files, func(step string) error {
		uploads += strings.Count(step, "put parts/")
		if uploads != 3 || !strings.HasPrefix(step, "put parts/") {
			return nil
		}
		w.lists("b running")
		_, err := plain.Delete(t.Context(), "b")
		w.fails(err, "backup b is being made")
		_, err = plain.Prune(t.Context(), PruneOptions{Keep: 1})
		return errors.Join(err, errors.New("the disk is full"))
	}}}).Create(t.Context(), w.at(w.db), "b", opts)
	w.fails(err, "the disk is full", "the same command carries on")
	w.lists("b incomplete")
	w.fails(w.tryRestore("b", RestoreOptions{}), "backup b in", "is incomplete")

	foreign := []string{"parts/notes.txt", "backups/README", "running/x~y.json"}
	for _, name := range foreign {
		w.must(os.MkdirAll(filepath.Dir(filepath.Join(w.dir, name)), 0o700))
		w.must(os.WriteFile(filepath.Join(w.dir, name), nil, 0o600))
	}
	_, err = plain.Prune(t.Context(), PruneOptions{Keep: 1})
	if err != nil || w.stored(partsFolder) != 3 {
		t.Fatalf("%d files are left of two uploads and another's file: %v", w.stored(partsFolder), err)
	}
	long := time.Now().Add(-abandonedAfter - time.Hour)
	w.must(os.Chtimes(w.glob("running/b~*")[0], long, long))
	_, err = plain.Prune(t.Context(), PruneOptions{Keep: 1})
	if err != nil || len(w.glob("*/*")) != len(foreign) {
		t.Fatalf("%q are left: %v", w.glob("*/*"), err)
	}
}
