package migrate_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"instep/internal/migrate"
	"instep/internal/migrate/history"
	"instep/internal/migrate/memorydb"
	"instep/internal/testseed"
)

// folderOf puts the statements in files of one or two. Two files may be equal.
func folderOf(random *rand.Rand, statements []string) (folder history.Folder) {
	for len(statements) > 0 {
		n := min(1+random.IntN(2), len(statements))
		version := fmt.Sprint(len(folder.Migrations) + 1)
		folder.Migrations = append(folder.Migrations, history.Migration{Source: source(statements[:n]...), Version: history.Version(version), File: version + ".sql"})
		statements = statements[n:]
	}
	return folder
}

func (w *world) applyFolder(fault memorydb.Fault, step int, folder history.Folder) (struck bool, err error) {
	ctx, process := w.server.Start(w.t.Context(), fault, step)
	_, _, err = history.Apply(ctx, process.Open, folder, w.opts, memorydb.Agreeing(nil))
	return process.Struck(), err
}

func TestFolderStruckAtEveryStep(t *testing.T) {
	eachHistory(t, func(t *testing.T, random *rand.Rand, statements []string) {
		folder := folderOf(random, statements)
		for _, fault := range []memorydb.Fault{memorydb.Kill, memorydb.Disconnect} {
			atEveryStep(t, func(w *world, step int) bool {
				struck, _ := w.applyFolder(fault, step, folder)
				for range 2 {
					_, err := w.applyFolder("", 0, folder)
					w.must(err)
					w.ended(statements...)
				}
				return struck
			})
		}
	})
}

func TestFolderAppliedBySeveralAtOnce(t *testing.T) {
	eachHistory(t, func(t *testing.T, random *rand.Rand, statements []string) {
		folder := folderOf(random, statements)
		inWorld(t, func(w *world) {
			var processes sync.WaitGroup
			for range 3 {
				processes.Go(func() {
					if _, err := w.applyFolder("", 0, folder); err != nil {
						w.t.Error(err)
					}
				})
			}
			processes.Wait()
			w.ended(statements...)
		})
	})
}

// Whoever runs a file and wherever instep is struck, the tool's table gets an entry each time, and only then.
func TestTurnsWithAnotherTool(t *testing.T) {
	seed := testseed.Seed(t)
	for n := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, n))
		inWorld(t, func(w *world) {
			w.must(w.apply("CREATE a"))
			folder := history.Folder{Tool: memorydb.Tool{}}
			for range 30 {
				switch choice := random.IntN(7); {
				case choice < 2 || len(folder.Migrations) == 0:
					version := fmt.Sprint(len(folder.Migrations) + 1)
					m := history.Migration{Source: source("INSERT a " + version), Version: history.Version(version), File: version + ".sql"}
					folder.Migrations = append(folder.Migrations, m)
				case choice == 2:
					w.server.ToolUp(folder.Migrations[:1+random.IntN(len(folder.Migrations))])
				case choice == 3:
					w.server.ToolDown()
				default:
					fault := []memorydb.Fault{memorydb.Kill, memorydb.Disconnect}[random.IntN(2)]
					struck, err := w.applyFolder(fault, 1+random.IntN(40), folder)
					if !struck {
						w.must(err)
					}
				}
			}
			_, err := w.applyFolder("", 0, folder)
			w.must(err)
			want := []string{"CREATE a"}
			for _, version := range w.server.Entered() {
				want = append(want, "INSERT a "+version)
			}
			w.server.ToolUp(folder.Migrations) // which must find nothing to do
			w.ended(want...)
		})
	}
}

func TestEditedFileIsRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		folder := history.Folder{Migrations: []history.Migration{{Source: source("CREATE a"), Version: "1", File: "1.sql"}}}
		_, err := w.applyFolder("", 0, folder)
		w.must(err)
		folder.Migrations[0].Source = source("CREATE b")
		_, err = w.applyFolder("", 0, folder)
		w.fails(err, "has been edited")
		w.ended("CREATE a")
	})
}

func TestDirectiveHoldsForItsFileAlone(t *testing.T) {
	files := []migrate.Source{source("CREATE a", "ALTER a x"), source("-- instep: batch", "ALTER a y"), source("ALTER a z")}
	for _, asFolder := range []bool{false, true} {
		inWorld(t, func(w *world) {
			var batched []bool
			w.server.Rebuild = func(_ context.Context, job *migrate.Job, swap func() error) error {
				batched = append(batched, job.Options.Batch)
				return swap()
			}
			var err error
			if asFolder {
				var folder history.Folder
				for i, file := range files {
					folder.Migrations = append(folder.Migrations, history.Migration{Source: file, Version: history.Version(fmt.Sprint(i + 1))})
				}
				_, err = w.applyFolder("", 0, folder)
			} else {
				_, err = w.applyWith("", 0, files...)
			}
			w.must(err)
			if !slices.Equal(batched, []bool{false, true, false}) {
				t.Errorf("as a folder %t: Batch was %v", asFolder, batched)
			}
		})
	}
}
