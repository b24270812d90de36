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
	"instep/internal/lake"
	"instep/internal/schema"
	"instep/internal/testdb"
)

// source is a database with the table and the procedures of the other copies' benchmark.
type source struct {
	bench *bench
	name  string
	db    *sql.DB
}

var orders = schema.Name{Schema: "public", Table: "orders"}

func (b *bench) newSource(ctx context.Context, name string) (*source, error) {
	definitions, err := os.ReadFile("bench/replicate/orders.sql")
	if err != nil {
		return nil, err
	}
	if _, err := b.postgres.DB.ExecContext(ctx, "CREATE DATABASE "+name); err != nil {
		return nil, err
	}
	s := &source{bench: b, name: name}
	s.db, err = b.postgres.Open(name)
	if err != nil {
		return nil, err
	}
	return s, s.exec(ctx, string(definitions))
}

func (s *source) exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := s.db.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func (s *source) seed(ctx context.Context, rows int) error {
	return s.exec(ctx, fmt.Sprintf("CALL insert_orders(1, %d)", rows), "VACUUM (FREEZE, ANALYZE) orders", "CHECKPOINT")
}

// pipeline copies a source to a lake of its own, with instep's default settings.
type pipeline struct {
	source       *source
	file, folder string
}

func (s *source) newPipeline(round int) (p *pipeline, err error) {
	name := fmt.Sprintf("%s_%d", s.name, round)
	p = &pipeline{source: s, file: filepath.Join(s.bench.workspace.Dir, name+".yaml")}
	p.folder, err = s.bench.clickHouse.NewFolder()
	if err != nil {
		return nil, err
	}
	text := fmt.Sprintf("name: %s\nsource: %s\ncopies:\n  lake:\n    url: file://%s\n", name, s.bench.postgres.URL(s.name), p.folder)
	return p, os.WriteFile(p.file, []byte(text), 0o600)
}

func (b *bench) instep(ctx context.Context, args ...string) (harness.Usage, error) {
	return harness.Run(exec.CommandContext(ctx, b.workspace.Instep, args...))
}

func (p *pipeline) catchUp(ctx context.Context) (harness.Usage, error) {
	return p.source.bench.instep(ctx, "run", p.file, "--until-caught-up")
}

// onOrders calls work with the table in a lake.
func onOrders(ctx context.Context, folder string, work func(*lake.Table) error) error {
	at, err := lake.Locate(folder, "", "")
	if err != nil {
		return err
	}
	l, err := lake.OpenReadOnly(ctx, at)
	if err != nil {
		return err
	}
	defer l.Close()
	t, err := l.Table(ctx, orders)
	if err != nil {
		return err
	}
	return work(t)
}

// sums has ClickHouse read every value of the table in a lake.
func (b *bench) sums(ctx context.Context, folder string) (text string, err error) {
	err = onOrders(ctx, folder, func(t *lake.Table) error {
		text, err = b.clickHouse.Query(ctx, `SELECT count(), sum(id), sum(customer_id), sum(quantity), toInt64(sum(total) * 100), sum(length(status)),
			sum(length(reference)), sum(toUnixTimestamp(placed_at)), countIf(paid) FROM `+testdb.Iceberg(t.Location, nil))
		return err
	})
	return strings.Join(strings.Fields(text), " "), err
}

// check fails unless ClickHouse finds the source's count and sums in the lake.
func (p *pipeline) check(ctx context.Context) error {
	var want string
	if err := p.source.db.QueryRowContext(ctx, `SELECT concat_ws(' ', count(*), sum(id), sum(customer_id), sum(quantity), (sum(total) * 100)::bigint, sum(length(status)),
		sum(length(reference)), sum(floor(extract(epoch FROM placed_at))), count(*) FILTER (WHERE paid)) FROM orders`).Scan(&want); err != nil {
		return err
	}
	got, err := p.source.bench.sums(ctx, p.folder)
	if err == nil && got != want {
		return fmt.Errorf("the row count and column sums differ\n  source: %s\n  lake:   %s", want, got)
	}
	return err
}
