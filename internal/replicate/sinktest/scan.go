package sinktest

import (
	"errors"
	"slices"

	"instep/internal/change"
	"instep/internal/schema"
)

func scanByKeys(s *subject) {
	kinds := []struct {
		t      schema.Type
		values []string // of a row, of a deleted row, of a row not asked for, of no row
	}{
		{int16Type, []string{"-32768", "-1", "0", "32767"}},
		{textType, []string{"it's \\ é", "", "IT'S \\ É", "it's \\ é "}},
		{schema.Type{Kind: schema.UUID}, []string{
			"00112233-4455-6677-8899-aabbccddeeff", "77665544-3322-1100-ffee-ddccbbaa9988",
			"00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff",
		}},
		{decimal(30, 4), []string{"-12345678901234567890.0001", "1.5", "-12345678901234567890.0002", "0"}},
		{schema.Type{Kind: schema.Date}, []string{"1900-01-01", "2299-12-31", "1970-01-01", "1969-12-31"}},
		{schema.Type{Kind: schema.Timestamp, Size: 6}, []string{
			"1969-12-31 23:59:59.999999", "2024-02-29 12:00:00", "1969-12-31 23:59:59.999998", "1970-01-01 00:00:00",
		}},
	}
	check := func(t *schema.Table, keys []row) {
		s.t.Helper()
		noted := func(key row, note string) row { return append(slices.Clone(key), note) }
		rows := []row{noted(keys[0], "old"), noted(keys[1], "old")}
		for _, key := range slices.Concat(keys[2:3], keys[4:]) {
			rows = append(rows, noted(key, "not asked for"))
		}
		g := s.create(t, rows...)
		s.write(g, s.next(change.Update, noted(keys[0], "new")...), s.next(change.Delete, keys[1]...))
		s.show(g)
		got, err := s.scan(g, batchOf(t, event{row: keys[0]}, event{row: keys[1]}, event{row: keys[3]}, event{row: noted(keys[0], "ignored")}))
		s.must(err)
		s.compare("Scan by keys", t, got, []row{noted(keys[0], "new")})
		got, err = s.scan(g, batchOf(t))
		s.must(err)
		s.compare("Scan by no keys", t, got, nil)
	}
	var columns []schema.Column
	composite := make([]row, 4)
	for i, k := range kinds {
		var keys []row
		for j, value := range k.values {
			keys = append(keys, row{value})
			composite[j] = append(composite[j], value)
		}
		columns = append(columns, column(numbered("k", i), k.t))
		check(table(numbered("t", i), 1, columns[i], column("note", textType)), keys)
	}
	// Each part of this key is asked for, but not the whole.
	mixed := slices.Concat(composite[0][:3], composite[1][3:])
	t := table("composite", len(columns), append(columns, column("note", textType))...)
	slices.Reverse(t.Key)
	check(t, append(composite, mixed))
}

// scanByOtherColumns is how the children of a cascade are found, before their changes are committed.
func scanByOtherColumns(s *subject) {
	t := notes("t")
	g := s.create(t, row{"1", "a"}, row{"2", "a"}, row{"3", "a"}, row{"4", "b"}, row{"5", "b"})
	s.show(g)
	s.write(g, s.next(change.Update, "2", "b"), s.next(change.Delete, "3"), s.next(change.Update, "4", "a"))
	byNote := *t
	byNote.Key = []schema.ColumnID{t.Columns[1].ID}
	got, err := s.scan(g, batchOf(&byNote, event{row: row{"0", "a"}}))
	s.must(err)
	s.compare("Scan by another column", t, got, []row{{"1", "a"}, {"4", "a"}})
}

func scanStampsAndStops(s *subject) {
	g := s.create(notes("t"), row{"1", "a"}, row{"2", "b"})
	s.show(g)
	stamps := func() (byKey [3]uint64) {
		s.must(s.sink.Scan(s.t.Context(), g, nil, func(values []schema.Value, stamp uint64) error {
			byKey[values[0].Int64()] = stamp
			return nil
		}))
		return byKey
	}
	before := stamps()
	s.write(g, s.next(change.Update, "1", "a"))
	s.publish()
	if after := stamps(); after[2] != before[2] || after[1] == before[1] && after != [3]uint64{} {
		s.t.Fatalf("writing only row 1 took the stamps from %v to %v", before[1:], after[1:])
	}

	stop, calls := errors.New("enough"), 0
	err := s.sink.Scan(s.t.Context(), g, nil, func([]schema.Value, uint64) error {
		calls++
		return stop
	})
	if !errors.Is(err, stop) || calls != 1 {
		s.t.Fatalf("a scan that was stopped at its first row gave %d, and the error %v", calls, err)
	}
	s.expect(g, row{"1", "a"}, row{"2", "b"})
}
