package store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"instep/internal/blob/blobtest"
	"instep/internal/testseed"

	"instep/internal/blob"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/transfer"
)

var quiet = transfer.Options{Threads: 1, Progress: func(int64, int64) {}}

// save stores a backup whose parts are one small file each.
func save(ctx context.Context, s *Store, name string, dirs ...string) error {
	o := &manifest.Object{Database: "d", Name: "t", Definition: "CREATE TABLE d.t (x UInt8)"}
	for i, dir := range dirs {
		o.Parts = append(o.Parts, &manifest.Part{Name: fmt.Sprintf("all_%d_%[1]d_0", i), Dir: dir})
		if err := o.Parts[i].Identify(); err != nil {
			return err
		}
	}
	m := &manifest.Manifest{Created: time.Now(), Databases: []manifest.Database{{Name: "d"}}, Objects: []*manifest.Object{o}}
	_, err := s.Save(ctx, name, m, quiet)
	return err
}

// revoke is a delete whose clock says that the backup's process is dead.
func revoke(ctx context.Context, s *Store, name string) error {
	running, backups, err := s.allEntries(ctx)
	if err != nil {
		return err
	}
	_, err = s.remove(ctx, named(slices.Concat(running, backups), name), false)
	return err
}

var errDied = errors.New("died")

// interleave runs actors one step at a time in a random order, with long stalls. One that is mortal may
// fail from some step on. It returns their errors, and the steps.
func interleave(s *Store, random *rand.Rand, mortal func(int) bool, actors ...func(*Store) error) (failures []error, steps []string) {
	failures = make([]error, len(actors))
	turns := make([]chan error, len(actors))
	yielded := make(chan bool)
	var alive []int
	for i, act := range actors {
		turns[i] = make(chan error)
		alive = append(alive, i)
		go func() {
			fate := <-turns[i]
			failures[i] = act(New(blobtest.Gated{Store: s.files, Exempt: ".beat", Gate: func(step string) error {
				if fate == nil {
					yielded <- true
					fate = <-turns[i]
					steps = append(steps, fmt.Sprint(i, " ", step))
				}
				return fate
			}}))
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
		goesOn := <-yielded
		if !goesOn {
			alive = slices.Delete(alive, at, at+1)
		}
	}
	return failures, steps
}

func TestSweepsBesideBackups(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	dirs := []string{t.TempDir(), t.TempDir(), t.TempDir()}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, dir := range dirs {
		must(os.WriteFile(filepath.Join(dir, "checksums.txt"), []byte(dir), 0o600))
	}
	seeds := 60
	if testseed.All {
		seeds = 20000
	}
	for seed := range seeds {
		root := filepath.Join(dirs[0]+"-stores", "store")
		store := New(blob.NewFolder(root))
		must(save(ctx, store, "old", dirs[0], dirs[1]))
		failures, steps := interleave(store, rand.New(rand.NewPCG(uint64(seed), 1)), func(actor int) bool { return actor != 0 },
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
			must(revoke(ctx, store, "other"))
		}
		results, err := store.Verify(ctx, "", quiet)
		must(err)
		faulty := slices.ContainsFunc(results, func(v Verification) bool { return len(v.Faults) > 0 })
		list, err := store.List(ctx)
		must(err)
		if faulty || !slices.ContainsFunc(list, func(s Summary) bool { return s.Name == "new" && s.State == Complete }) {
			t.Fatalf("seed %d: %v, with %v, after\n%s", seed, results, list, strings.Join(steps, "\n"))
		}
		for _, name := range []string{"old", "new", "other"} {
			must(revoke(ctx, store, name))
		}
		left, err := filepath.Glob(filepath.Join(root, "*/*"))
		must(err)
		if len(left) > 0 {
			t.Fatalf("seed %d: %q are left", seed, left)
		}
	}
}

func TestNames(t *testing.T) {
	for _, name := range []string{"", "../up", "a/b", ".", "a~b", strings.Repeat("x", 129)} {
		if CheckName(name) == nil {
			t.Errorf("the name %q is accepted", name)
		}
	}
}
