package main

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"instep/bench/harness"
	"instep/internal/testdb"
)

// The row count and a sum for each column, as the same text from both servers.
const (
	sourceSums = `SELECT concat_ws(' ', count(*), coalesce(sum(id), 0), coalesce(sum(customer_id), 0), coalesce(sum(quantity), 0),
		coalesce(sum(total) * 100, 0)::bigint, coalesce(sum(length(status)), 0), coalesce(sum(length(reference)), 0),
		coalesce(sum(floor(extract(epoch FROM placed_at))), 0), count(*) FILTER (WHERE paid)) FROM orders`
	mirrorSums = `SELECT count(), sum(id), sum(customer_id), sum(quantity), toInt64(sum(total) * 100), sum(length(status)),
		sum(length(reference)), sum(toUnixTimestamp(placed_at)), countIf(paid != 0) FROM %s`
)

// pipeline mirrors a source, with instep's default settings, into a ClickHouse database of its own name.
type pipeline struct {
	name       string
	file       string
	instep     string
	source     *sql.DB
	sums       string // the query for them in the source
	clickHouse *testdb.ClickHouse
}

func (b *bench) newPipeline(s *source, round int) (*pipeline, error) {
	return b.pipelineFrom(fmt.Sprintf("%s_%d", s.name, round), b.postgres.URL(s.name), s.db, sourceSums)
}

func (b *bench) pipelineFrom(name, url string, source *sql.DB, sums string) (*pipeline, error) {
	p := &pipeline{name: name, file: filepath.Join(b.workspace.Dir, name+".yaml"), instep: b.workspace.Instep, source: source, sums: sums, clickHouse: b.clickHouse}
	text := fmt.Sprintf("name: %s\nsource: %s\ncopies:\n  mirror:\n    url: %s\n", name, url, b.clickHouse.URL(name))
	return p, os.WriteFile(p.file, []byte(text), 0o600)
}

func (p *pipeline) view() string { return p.name + ".orders" }

func (p *pipeline) command(ctx context.Context, verb string, flags ...string) *exec.Cmd {
	return exec.CommandContext(ctx, p.instep, append([]string{verb, p.file}, flags...)...)
}

func (p *pipeline) catchUp(ctx context.Context) (harness.Usage, error) {
	return harness.Run(p.command(ctx, "run", "--until-caught-up"))
}

// finish fails unless the view agrees with the source. Then it removes the copy, whose merges would
// slow the next round.
func (p *pipeline) finish(ctx context.Context) error {
	var want string
	if err := p.source.QueryRowContext(ctx, p.sums).Scan(&want); err != nil {
		return err
	}
	row, err := p.clickHouse.Query(ctx, fmt.Sprintf(mirrorSums, p.view()))
	if err != nil {
		return err
	}
	if got := strings.Join(strings.Fields(row), " "); got != want {
		return fmt.Errorf("the row count and column sums of %s differ from the source's\n  source: %s\n  view:   %s", p.view(), want, got)
	}
	if _, err := harness.Run(p.command(ctx, "detach")); err != nil {
		return err
	}
	_, err = p.clickHouse.Query(ctx, "DROP DATABASE "+p.name+" SYNC")
	return err
}
