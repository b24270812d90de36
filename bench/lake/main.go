// Command lake times a copy from Postgres to a lake in a folder, and its peers in the same run.
// Run it from the repository's root.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	"instep/bench/harness"
	"instep/internal/testdb"
)

type bench struct {
	workspace                                harness.Workspace
	rounds, rows, changes, commits, manyRows int

	postgres   *testdb.Postgres
	clickHouse *testdb.ClickHouse
	report     []string
}

var parts = map[string]func(*bench, context.Context, *source) error{
	"load": (*bench).load, "backlog": (*bench).backlog, "scan": (*bench).scan, "memory": (*bench).memory,
}

func main() {
	b := &bench{}
	names := flag.String("parts", "load,backlog,scan,memory", "the parts to run, separated by commas")
	flag.IntVar(&b.rounds, "rounds", 3, "how often each time is taken; the median is reported")
	flag.IntVar(&b.rows, "rows", 1_000_000, "load, scan: rows in the table")
	flag.IntVar(&b.changes, "changes", 1_000_000, "backlog: changes to drain")
	flag.IntVar(&b.commits, "commits", 200, "scan: commits of 1,000 updates before it")
	flag.IntVar(&b.manyRows, "memory-rows", 10_000_000, "memory: rows in the table")
	flag.Parse()
	for name := range strings.SplitSeq(*names, ",") {
		if parts[name] == nil || min(b.rounds, b.rows, b.changes/100, b.commits, b.manyRows) < 1 {
			flag.Usage()
			os.Exit(2)
		}
	}
	harness.Main(func(ctx context.Context, w harness.Workspace) error {
		b.workspace = w
		return b.run(ctx, strings.Split(*names, ","))
	})
}

func (b *bench) run(ctx context.Context, names []string) (err error) {
	b.postgres, err = testdb.StartPostgres(ctx, "18", "shared_buffers=2GB", "max_wal_size=16GB", "checkpoint_timeout=1h")
	if err != nil {
		return err
	}
	defer b.postgres.Close()
	b.clickHouse, err = testdb.StartClickHouse(ctx)
	if err != nil {
		return err
	}
	defer b.clickHouse.Close()
	defer func() { // the parts that passed, even if a later one fails
		fmt.Println("\n| Work | Peer | Peer's time | instep's time | Time against peer | instep's CPU | Peak memory |\n|---|---|--:|--:|--:|--:|--:|")
		fmt.Print(strings.Join(b.report, ""))
	}()
	for _, name := range names {
		fmt.Fprintln(os.Stderr, name+": preparing")
		s, err := b.newSource(ctx, name)
		if err == nil {
			err = parts[name](b, ctx, s)
			s.db.Close()
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// race is some work, and the times of instep and of a peer at it.
type race struct {
	work, peer   string
	ours, theirs []harness.Usage
}

func (r *race) add(ours, theirs harness.Usage) {
	fmt.Fprintf(os.Stderr, "%s: instep %.2f s, peer %.2f s\n", r.work, ours.Took.Seconds(), theirs.Took.Seconds())
	r.ours, r.theirs = append(r.ours, ours), append(r.theirs, theirs)
}

// record reports median times, and the worst memory. What was not measured is left blank.
func (b *bench) record(races ...*race) {
	took := func(u harness.Usage) time.Duration { return u.Took }
	for _, r := range races {
		ours, theirs := harness.Median(r.ours, took), harness.Median(r.theirs, took)
		cells := []string{r.work, r.peer, "", fmt.Sprintf("%.2f s", ours.Took.Seconds()), "", "", ""}
		if theirs.Took > 0 {
			cells[2], cells[4] = fmt.Sprintf("%.2f s", theirs.Took.Seconds()), fmt.Sprintf("%.2fx", float64(ours.Took)/float64(theirs.Took))
		}
		for _, round := range r.ours {
			ours.Memory = max(ours.Memory, round.Memory)
		}
		if ours.CPU > 0 {
			cells[5], cells[6] = fmt.Sprintf("%.2f s", ours.CPU.Seconds()), ours.Memory.String()
		}
		b.report = append(b.report, "| "+strings.Join(cells, " | ")+" |\n")
	}
}
