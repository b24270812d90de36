package lake_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"instep/internal/change"
	"instep/internal/lake"
	"instep/internal/lake/edit"
	"instep/internal/lake/evolution"
	"instep/internal/lake/metadata"
	"instep/internal/lake/values"
	"instep/internal/schema"
	"instep/internal/testdb"
)

var (
	clickHouse *testdb.ClickHouse
	pyIceberg  *testdb.PyIceberg
	name       = schema.Name{Schema: "app", Table: "t"}
)

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	pyIceberg, err = testdb.StartPyIceberg(context.Background())
	if err != nil {
		return err
	}
	defer pyIceberg.Close()
	clickHouse, err = testdb.StartClickHouse(context.Background())
	if err != nil {
		return err
	}
	defer clickHouse.Close()
	m.Run()
	return nil
}

// subject is a lake with the table app.t. A row is written as its values, parted by tabs.
type subject struct {
	*testing.T
	dir  string
	lake *lake.Lake
}

const null = `\N`

func emptySubject(t *testing.T) *subject {
	dir, err := clickHouse.NewFolder()
	s := &subject{T: t, dir: filepath.Join(dir, "a lake")}
	s.must(err)
	return s
}

// newSubject makes the table, from changes as evolve takes them.
func newSubject(t *testing.T, changes ...string) *subject {
	t.Parallel()
	s := emptySubject(t)
	s.lake = s.open(lake.Open)
	_, err := s.tryEvolve(0, changes...)
	s.must(err)
	return s
}

func (s *subject) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *subject) open(open func(context.Context, lake.Location) (*lake.Lake, error)) *lake.Lake {
	s.Helper()
	at, err := lake.Locate(s.dir, "", "")
	s.must(err)
	l, err := open(s.Context(), at)
	s.must(err)
	s.Cleanup(l.Close)
	return l
}

func (s *subject) table() *lake.Table {
	s.Helper()
	t, err := s.lake.Table(s.Context(), name)
	s.must(err)
	return t
}

func (s *subject) writer() *lake.Writer {
	w := s.table().Writer()
	s.Cleanup(w.Close)
	return w
}

// tryEvolve takes changes such as "add id=int".
func (s *subject) tryEvolve(expect int, changes ...string) (evolution.Plan, error) {
	var steps edit.Steps
	for _, text := range changes {
		kind, argument, _ := strings.Cut(text, " ")
		step, err := edit.Kinds[slices.IndexFunc(edit.Kinds, func(k edit.Kind) bool { return k.Name == kind })].Parse(argument)
		if err != nil {
			return evolution.Plan{}, err
		}
		steps = append(steps, step)
	}
	return s.lake.CompareAndEvolve(s.Context(), name, expect, steps.Apply)
}

func (s *subject) evolve(changes ...string) {
	s.Helper()
	_, err := s.tryEvolve(s.table().Schema().Version, changes...)
	s.must(err)
}

func (s *subject) encode(columns []evolution.Column, row string) []schema.Value {
	s.Helper()
	encoded := make([]schema.Value, len(columns))
	for i, text := range strings.Split(row, "\t") {
		if text != null {
			var err error
			encoded[i], err = values.Parse(columns[i].Type, text)
			s.must(err)
		}
	}
	return encoded
}

func (s *subject) tryAppend(rows ...string) error {
	_, _, err := s.lake.Append(s.Context(), name, func(version *evolution.Schema, each func([]schema.Value) error) error {
		for _, row := range rows {
			if err := each(s.encode(version.Columns, row)); err != nil {
				return err
			}
		}
		return nil
	})
	return err
}

func (s *subject) append(rows ...string) {
	s.Helper()
	s.must(s.tryAppend(rows...))
}

func (s *subject) apply(w *lake.Writer, op change.Op, rows ...string) {
	s.Helper()
	b := change.NewBatch(w.Table.Schema().Table())
	for _, row := range rows {
		b.Add(op, change.Version{}, time.Time{}, s.encode(w.Table.Schema().Columns, row))
	}
	s.must(w.Apply(s.Context(), b))
}

func (s *subject) commit(w *lake.Writer) error { return w.CommitAlone(s.Context(), name, lake.Fence{}) }

func (s *subject) delete(rows ...string) {
	s.Helper()
	w := s.writer()
	s.apply(w, change.Delete, rows...)
	s.must(s.commit(w))
}

func (s *subject) compact() {
	s.Helper()
	w := s.writer()
	s.must(w.Compact(s.Context()))
	s.must(s.commit(w))
}

func (s *subject) sweep() {
	s.Helper()
	_, err := s.writer().Sweep(s.Context(), 0, lake.Fence{}, nil)
	s.must(err)
}

func (s *subject) scan(t *lake.Table, snapshot metadata.Snapshot) (rows []string) {
	s.Helper()
	columns := t.Schemas[snapshot.Version-1].Columns
	s.must(t.Scan(s.Context(), snapshot, func(row []schema.Value, _ uint64) error {
		texts := make([]string, len(row))
		for i, v := range row {
			texts[i] = null
			if v != nil {
				texts[i] = string(values.AppendText(nil, columns[i].Type, v))
			}
		}
		rows = append(rows, strings.Join(texts, "\t"))
		return nil
	}))
	return rows
}

// query has ClickHouse run a query on the table, for which it has %s.
func (s *subject) query(format string) (rows []string) {
	s.Helper()
	text, err := clickHouse.Query(s.Context(), fmt.Sprintf(format, testdb.Iceberg(s.table().Location, nil))+" SETTINGS output_format_decimal_trailing_zeros = 1")
	s.must(err)
	for line := range strings.Lines(text) {
		rows = append(rows, strings.TrimSuffix(line, "\n"))
	}
	return rows
}

// python suits only numbers and plain text.
func (s *subject) python(scan testdb.IcebergScan) (rows []string) {
	s.Helper()
	scan.Location = s.table().Location
	read, err := pyIceberg.Read(scan)
	s.must(err)
	for _, row := range read.Rows {
		var texts []string
		for _, v := range row {
			texts = append(texts, strings.NewReplacer(`"`, "", "null", null).Replace(string(v)))
		}
		rows = append(rows, strings.Join(texts, "\t"))
	}
	return rows
}

func (s *subject) same(who string, got, want []string) {
	s.Helper()
	if got, want := slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		s.Fatalf("%s has %.2000q\nwant %.2000q", who, strings.Join(got, "; "), strings.Join(want, "; "))
	}
}

// expect checks the rows as instep and ClickHouse read them.
func (s *subject) expect(want ...string) {
	s.Helper()
	t := s.table()
	s.same("instep", s.scan(t, t.Current()), want)
	s.same("ClickHouse", s.query("SELECT * FROM %s"), want)
	s.same("ClickHouse's count", s.query("SELECT count() FROM %s"), []string{fmt.Sprint(len(want))})
	if faults := t.Faults(s.Context()); faults != nil {
		s.Fatal(faults)
	}
}

// files lists the lake's files whose names match a pattern, each with its hash.
func (s *subject) files(pattern string) (all []string) {
	s.Helper()
	s.must(filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		if match, _ := filepath.Match(pattern, filepath.Base(path)); err != nil || entry.IsDir() || !match { // the pattern is well formed
			return err
		}
		data, err := os.ReadFile(path)
		all = append(all, fmt.Sprintf("%s %x", path, sha256.Sum256(data)))
		return err
	}))
	return all
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
