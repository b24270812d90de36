package sinktest

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// shows shows a generation, and expects these rows of it.
func (s *subject) shows(g generation, want ...row) {
	s.t.Helper()
	s.show(g)
	s.expect(g, want...)
}

// expect checks the columns and the current rows of a shown generation.
func (s *subject) expect(g generation, want ...row) {
	s.t.Helper()
	s.publish()
	s.expectRead(g, want...)
	scanned, err := s.scan(g, nil)
	s.must(err)
	s.compare("Scan", g.Table, scanned, want)
}

func (s *subject) expectRead(g generation, want ...row) {
	s.t.Helper()
	view, err := s.copy.Read(s.t.Context(), g.Table.Name)
	s.must(err)
	var names []string
	for _, c := range g.Table.Columns {
		names = append(names, c.Name)
	}
	if !slices.Equal(view.Columns, names) {
		s.t.Fatalf("a reader of %s sees the columns %q, want %q", g.Table.Name, view.Columns, names)
	}
	s.compare("a reader", g.Table, s.current(g.Table, view.Rows), want)
}

func (s *subject) expectNoTable(name schema.Name) {
	s.t.Helper()
	if view, err := s.copy.Read(s.t.Context(), name); !errors.Is(err, ErrNoTable) {
		s.t.Fatalf("a reader of %s sees %v, %v, want no table", name, view, err)
	}
}

func (s *subject) scan(g generation, keys *change.Batch) (lines []string, err error) {
	err = s.sink.Scan(s.t.Context(), g, keys, func(values []schema.Value, _ uint64) error {
		for i, c := range g.Table.Columns {
			if width := c.Type.Width(); width > 0 && values[i] != nil && len(values[i]) != width {
				s.t.Errorf("Scan gives %d bytes for column %s, want %d", len(values[i]), c.Name, width)
			}
		}
		lines = append(lines, line(g.Table, values))
		return nil
	})
	return lines, err
}

// line writes a row so that only equal rows have the same text.
func line(t *schema.Table, values []schema.Value) string {
	var parts []string
	for i, v := range values {
		text := "NULL"
		if v != nil {
			text = t.Columns[i].Name + "=" + strconv.Quote(t.Columns[i].Type.Format(v))
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, "\t")
}

func (s *subject) compare(who string, t *schema.Table, got []string, rows []row) {
	s.t.Helper()
	var want []string
	for _, r := range rows {
		values := r.encode(t)
		for i, c := range t.Columns {
			if c.Type.Array && values[i] == nil && contract.EmptiesNullArrays(s.sink) {
				values[i] = schema.Value{}
			}
		}
		want = append(want, line(t, values))
	}
	slices.Sort(got)
	slices.Sort(want)
	if slices.Equal(got, want) {
		return
	}
	if len(got) == len(want) {
		for i := range got {
			cells := strings.Split(want[i], "\t")
			for j, cell := range strings.Split(got[i], "\t") {
				if cell != cells[j] {
					s.t.Fatalf("%s of %s has %.300s, want %.300s, in the row\n%.300s", who, t.Name, cell, cells[j], want[i])
				}
			}
		}
	}
	s.t.Fatalf("%s of %s has\n%.2000s\nwant\n%.2000s", who, t.Name, strings.Join(got, "\n"), strings.Join(want, "\n"))
}

// current returns the rows that a view stands for: its own, or those that its log leaves.
func (s *subject) current(t *schema.Table, rows []Row) (lines []string) {
	s.t.Helper()
	if !contract.IsLog(s.sink) {
		for _, r := range rows {
			lines = append(lines, line(t, r.Values))
		}
		return lines
	}
	slices.SortFunc(rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(a.Version.Order, b.Version.Order), cmp.Compare(a.Version.Ordinal, b.Version.Ordinal))
	})
	for i, r := range slices.Backward(rows) {
		if !r.Op.HasRow() {
			rows = rows[i+1:]
			break
		}
	}
	byKey, versions := map[string]string{}, map[string]change.Version{}
	for _, r := range rows {
		text := line(t, r.Values)
		key := text
		if len(t.Key) > 0 {
			values := make([]schema.Value, len(r.Values))
			for _, i := range t.KeyIndexes() {
				values[i] = r.Values[i]
			}
			key = line(t, values)
		}
		if versions[key] == r.Version {
			s.t.Fatalf("the log of %s has version %v of this row twice: %s", t.Name, r.Version, text)
		}
		versions[key] = r.Version
		switch i := slices.Index(lines, text); {
		case len(t.Key) > 0 && r.Op == change.Delete:
			delete(byKey, key)
		case len(t.Key) > 0:
			byKey[key] = text
		case r.Op != change.Delete:
			lines = append(lines, text)
		case i >= 0:
			lines = slices.Delete(lines, i, i+1)
		default:
			s.t.Fatalf("the log of %s deletes a row that it never had: %s", t.Name, text)
		}
	}
	return slices.AppendSeq(lines, maps.Values(byKey))
}
