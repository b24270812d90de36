// Command exec times a framework's history with and without instep exec, and a rebuild through exec and through apply.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"instep/bench/harness"
	"instep/internal/testdb"
)

type bench struct {
	workspace                harness.Workspace
	python                   string
	migrations, rows, rounds int
}

// parts are by the names that -parts takes.
var parts = map[string]func(*bench, context.Context, *server) error{
	"django":  func(b *bench, ctx context.Context, s *server) error { return b.history(ctx, s, django) },
	"alembic": func(b *bench, ctx context.Context, s *server) error { return b.history(ctx, s, alembic) },
	"rebuild": (*bench).rebuild,
}

func main() {
	b := &bench{}
	flag.IntVar(&b.migrations, "migrations", 200, "migrations in the history")
	flag.IntVar(&b.rows, "rows", 1_000_000, "rows in the table that is rebuilt")
	flag.IntVar(&b.rounds, "rounds", 3, "how often each runs; the median is reported")
	chosenParts := flag.String("parts", "django,alembic,rebuild", "what to time")
	chosenServers := flag.String("servers", "postgres,mysql", "where to time it")
	flag.Parse()
	harness.Main(func(ctx context.Context, w harness.Workspace) (err error) {
		b.workspace = w
		b.python, err = testdb.FrameworkPython()
		if err != nil {
			return err
		}
		fmt.Println("| Work | Server | Against | Its time | Through `exec` | Ratio |\n|---|---|---|--:|--:|--:|")
		for name := range strings.SplitSeq(*chosenServers, ",") {
			if err := b.runOn(ctx, name, strings.Split(*chosenParts, ",")); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *bench) runOn(ctx context.Context, serverName string, partNames []string) error {
	s, err := startServer(ctx, serverName)
	if err != nil {
		return err
	}
	defer s.close()
	for _, name := range partNames {
		part := parts[name]
		if part == nil {
			return fmt.Errorf("-parts takes django, alembic and rebuild, and not %q", name)
		}
		if err := part(b, ctx, s); err != nil {
			return fmt.Errorf("%s on %s: %w", name, s.name, err)
		}
	}
	return nil
}

// comparison is the same work, done by a peer and by a framework's command through exec.
type comparison struct {
	work, peerName string
	dir            string
	peer, child    []string
	// setup prepares the new database of each run.
	setup []string
	// check is a query that must give want after each run.
	check, want string
}

func (b *bench) history(ctx context.Context, s *server, f framework) error {
	dir, err := f.write(b.workspace.Dir, f.history(b.migrations))
	if err != nil {
		return err
	}
	command := append([]string{b.python}, f.arguments...)
	return b.compare(ctx, s, comparison{
		work:     fmt.Sprintf("%d migrations of %s", b.migrations, f.name),
		peerName: "The plain command",
		dir:      dir,
		peer:     command,
		child:    command,
		check:    "SELECT count(*) FROM information_schema.columns WHERE table_name LIKE 'app_t%'",
		want:     fmt.Sprint(columnsAfter(b.migrations)),
	})
}

func (b *bench) rebuild(ctx context.Context, s *server) error {
	dir, err := alembic.write(b.workspace.Dir, []string{fmt.Sprintf("op.execute(%q)", s.widen)})
	if err != nil {
		return err
	}
	return b.compare(ctx, s, comparison{
		work:     fmt.Sprintf("A rebuild of %d rows", b.rows),
		peerName: "`apply`",
		dir:      dir,
		peer:     []string{b.workspace.Instep, "apply", s.url, "--again", "-e", s.widen},
		child:    append([]string{b.python}, alembic.arguments...),
		setup:    s.table(b.rows),
		check:    "SELECT concat(data_type, ' ', (SELECT count(*) FROM t)) FROM information_schema.columns WHERE table_name = 't' AND column_name = 'k'",
		want:     fmt.Sprint("bigint ", b.rows),
	})
}

// compare lets the two take turns, and prints a row of the table.
func (b *bench) compare(ctx context.Context, s *server, c comparison) error {
	commands := [][]string{c.peer, slices.Concat([]string{b.workspace.Instep, "exec", s.url, "--"}, c.child)}
	times := make([][]time.Duration, len(commands))
	for range b.rounds {
		for i, command := range commands {
			took, err := measure(ctx, s, c, command)
			if err != nil {
				return err
			}
			fmt.Fprintf(os.Stderr, "%-18s %6.2f s\n", []string{c.peerName, "exec"}[i], took.Seconds())
			times[i] = append(times[i], took)
		}
	}
	itself := func(d time.Duration) time.Duration { return d }
	peer := harness.Median(times[0], itself).Seconds()
	through := harness.Median(times[1], itself).Seconds()
	fmt.Printf("| %s | %s | %s | %.1f s | %.1f s | %.2f |\n", c.work, s.name, c.peerName, peer, through, through/peer)
	return nil
}

func measure(ctx context.Context, s *server, c comparison, command []string) (time.Duration, error) {
	db, err := s.newDatabase(ctx)
	if err != nil {
		return 0, err
	}
	defer db.Close()
	for _, statement := range c.setup {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return 0, err
		}
	}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir = c.dir
	cmd.Env = append(os.Environ(), "DATABASE_URL="+s.url)
	usage, err := harness.Run(cmd)
	if err != nil {
		return 0, err
	}
	var got string
	err = db.QueryRowContext(ctx, c.check).Scan(&got)
	if err == nil && got != c.want {
		err = fmt.Errorf("%s gives %s, and not %s", c.check, got, c.want)
	}
	return usage.Took, err
}
