// Command backup races instep backup against ClickHouse's own BACKUP and RESTORE, to a folder.
package main

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"

	"instep/bench/harness"
	"instep/internal/testdb"
)

// rowsPerMB is measured: the table's columns hardly compress.
const rowsPerMB = 10_400

func main() {
	megabytes := flag.Int("mb", 1000, "the table's size")
	parts := flag.Int("parts", 200, "how many parts it has")
	rounds := flag.Int("rounds", 5, "how many times each step is timed")
	flag.Parse()
	harness.Main(func(ctx context.Context, w harness.Workspace) error {
		server, err := testdb.StartClickHouse(ctx)
		if err != nil {
			return err
		}
		defer server.Close()
		b := &bench{workspace: w, server: server, parts: *parts, rows: *megabytes * rowsPerMB / *parts, results: map[string][]result{}}
		if err := b.fill(ctx); err != nil {
			return err
		}
		for range *rounds {
			if err := b.round(ctx); err != nil {
				return err
			}
		}
		return b.report()
	})
}

type bench struct {
	workspace   harness.Workspace
	server      *testdb.ClickHouse
	parts, rows int // rows are those of a part
	steps       []string
	results     map[string][]result
}

type result struct {
	usage harness.Usage
	// synced is the time until all that the step has written is on the disk.
	synced time.Duration
	added  int64
}

func (b *bench) sql(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := b.server.Query(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) insert(ctx context.Context, partition, parts int) error {
	for p := partition; p < partition+parts; p++ {
		err := b.sql(ctx, fmt.Sprintf("INSERT INTO bench.t SELECT %d, number, now() - rand(1) %% 100000, rand64(2), rand64(3) / 7, toString(rand(4) %% 50), randomString(72) FROM numbers(%d)", p, b.rows))
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) fill(ctx context.Context) error {
	err := b.sql(ctx, "CREATE DATABASE bench", "CREATE TABLE bench.t (p UInt16, id UInt64, at DateTime, user UInt64, amount Float64, kind LowCardinality(String), payload String) "+
		"ENGINE = MergeTree PARTITION BY p ORDER BY id SETTINGS min_bytes_for_wide_part = 0")
	if err != nil {
		return err
	}
	return b.insert(ctx, 0, b.parts)
}

// round gives each tool an empty store, a second backup with 1% more parts, and a restore of the first.
func (b *bench) round(ctx context.Context) error {
	ours, theirs := filepath.Join(b.workspace.Dir, "store"), filepath.Join(b.server.Dir(), "backups")
	native := func(name, sql string) func() error {
		return func() error {
			return b.time(name, theirs, func() (harness.Usage, error) {
				began := time.Now()
				err := b.sql(ctx, sql)
				return harness.Usage{Took: time.Since(began)}, err
			})
		}
	}
	instep := func(name, verb string, args ...string) func() error {
		return func() error {
			return b.time(name, ours, func() (harness.Usage, error) {
				return harness.Run(exec.CommandContext(ctx, b.workspace.Instep, append([]string{"backup", verb, b.server.URL("bench"), ours}, args...)...))
			})
		}
	}
	check := func() error {
		return b.sql(ctx, fmt.Sprintf("SELECT throwIf((SELECT sum(cityHash64(id, user)) FROM restored.t) != (SELECT sum(cityHash64(id, user)) FROM bench.t WHERE p < %d), 'the restore differs')", b.parts),
			"DROP DATABASE restored SYNC")
	}
	for _, step := range []func() error{
		native("BACKUP", "BACKUP DATABASE bench TO File('"+theirs+"/first')"),
		instep("create", "create", "first"),
		func() error { return b.insert(ctx, b.parts, max(1, b.parts/100)) },
		native("second BACKUP", "BACKUP DATABASE bench TO File('"+theirs+"/second') SETTINGS base_backup = File('"+theirs+"/first')"),
		instep("second create", "create", "second"),
		native("RESTORE", "RESTORE DATABASE bench AS restored FROM File('"+theirs+"/first')"), check,
		instep("restore", "restore", "first", "--into", "restored"), check,
		func() error {
			for p := b.parts; p < b.parts+max(1, b.parts/100); p++ {
				if err := b.sql(ctx, fmt.Sprint("ALTER TABLE bench.t DROP PARTITION ", p)); err != nil {
					return err
				}
			}
			return os.RemoveAll(ours)
		},
		func() error { return os.RemoveAll(theirs) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) time(name, store string, run func() (harness.Usage, error)) error {
	before := sizeOf(store)
	syscall.Sync()
	usage, err := run()
	began := time.Now()
	syscall.Sync()
	if !slices.Contains(b.steps, name) {
		b.steps = append(b.steps, name)
	}
	b.results[name] = append(b.results[name], result{usage, usage.Took + time.Since(began), sizeOf(store) - before})
	return err
}

func sizeOf(dir string) (bytes int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error { // it may not exist yet
		if err == nil && !info.IsDir() {
			bytes += info.Size()
		}
		return err
	})
	return bytes
}

func (b *bench) report() error {
	took := func(name string) result {
		return harness.Median(b.results[name], func(r result) time.Duration { return r.usage.Took })
	}
	synced := func(name string) float64 {
		return harness.Median(b.results[name], func(r result) time.Duration { return r.synced }).synced.Seconds()
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "step\tmedian\twith sync\tadded\tCPU\tpeak memory\tall rounds")
	for _, name := range b.steps {
		var peak harness.Bytes
		var all []time.Duration
		for _, r := range b.results[name] {
			peak, all = max(peak, r.usage.Memory), append(all, r.usage.Took.Round(10*time.Millisecond))
		}
		r := took(name)
		fmt.Fprintf(table, "%s\t%.2f s\t%.2f s\t%.1f MB\t%.2f s\t%s\t%v\n", name, r.usage.Took.Seconds(), synced(name), float64(r.added)/1e6, r.usage.CPU.Seconds(), peak, all)
	}
	for _, pair := range [][2]string{{"create", "BACKUP"}, {"restore", "RESTORE"}, {"second create", "create"}} {
		fmt.Fprintf(table, "%s / %s\t%.2f\t%.2f\n", pair[0], pair[1], took(pair[0]).usage.Took.Seconds()/took(pair[1]).usage.Took.Seconds(), synced(pair[0])/synced(pair[1]))
	}
	return table.Flush()
}
