package main

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"instep/bench/harness"
	"instep/internal/testdb"
)

//go:embed bare.py
var bareScript string

// load times a first load against a bare Parquet write: from the server on, and from rows in memory on.
func (b *bench) load(ctx context.Context, s *source) error {
	if err := s.seed(ctx, b.rows); err != nil {
		return err
	}
	whole := &race{work: fmt.Sprintf("A first load of %d rows", b.rows), peer: "COPY into PyArrow's Parquet writer"}
	write := &race{work: "The same rows, from memory", peer: "PyArrow's Parquet writer"}
	for round := range b.rounds {
		bareWhole, bareWrite, err := s.bareWrite(ctx)
		if err != nil {
			return err
		}
		p, err := s.newPipeline(round)
		if err != nil {
			return err
		}
		usage, err := p.catchUp(ctx)
		if err != nil {
			return err
		}
		if err := p.check(ctx); err != nil {
			return err
		}
		direct, err := p.loadDirectly(ctx)
		if err != nil {
			return err
		}
		direct.sink.Close()
		whole.add(usage, bareWhole)
		write.add(harness.Usage{Took: direct.took}, bareWrite)
	}
	b.record(whole, write)
	return nil
}

// bareWrite leaves out the start of Python.
func (s *source) bareWrite(ctx context.Context) (whole, write harness.Usage, err error) {
	psql, err := s.bench.postgres.Tool("psql")
	if err != nil {
		return whole, write, err
	}
	cmd, err := testdb.Python(ctx, bareScript)
	if err != nil {
		return whole, write, err
	}
	cmd.Args = append(cmd.Args, filepath.Join(s.bench.workspace.Dir, "bare.parquet"), psql, "--no-psqlrc", "--command=COPY orders TO STDOUT CSV HEADER", s.bench.postgres.URL(s.name))
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	var all, last float64
	if err == nil {
		_, err = fmt.Sscan(string(out), &all, &last)
	}
	whole.Took, write.Took = time.Duration(all*float64(time.Second)), time.Duration(last*float64(time.Second))
	return whole, write, err
}

// memory takes a large table through all that could hold it in memory.
func (b *bench) memory(ctx context.Context, s *source) error {
	p, err := s.newPipeline(0)
	if err == nil {
		err = s.seed(ctx, b.manyRows)
	}
	if err != nil {
		return err
	}
	for _, step := range []struct{ work, statement string }{
		{fmt.Sprintf("A first load of %d rows", b.manyRows), "SELECT"},
		{"One update of every tenth of those", "UPDATE orders SET quantity = quantity + 1 WHERE id % 10 = 0"},
		{"A column with a default, which rewrites them", "ALTER TABLE orders ADD currency text DEFAULT 'EUR'"},
	} {
		if err := s.exec(ctx, step.statement); err != nil {
			return err
		}
		usage, err := p.catchUp(ctx)
		if err != nil {
			return err
		}
		r := &race{work: step.work}
		r.add(usage, harness.Usage{})
		b.record(r)
	}
	usage, err := b.scanAll(ctx, p.folder)
	if err != nil {
		return err
	}
	r := &race{work: "`lake scan` of them"}
	r.add(usage, harness.Usage{})
	b.record(r)
	return p.check(ctx)
}
