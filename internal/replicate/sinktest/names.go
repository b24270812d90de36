package sinktest

import (
	"errors"
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

var oddNames = []string{
	`it's`, `"quoted"`, "back`tick", `back\slash\`, "a.b", "a_b", "a", " two words ", "größe 表", "_part", "x_part", "{x:String}", "{", "?", "$1", "@p",
	"%s", "select", "NULL", "1", "Case", "case", "a/b", "-- ;", "/*", "new\nline", "*", "a,b", "(", "values",
}

// namedColumns checks names as those of a key, of a new table's columns, of a keyless table's, and of added ones.
func (s *subject) namedColumns(prefix string, names []string) error {
	s.t.Helper()
	var columns []schema.Column
	for _, name := range names {
		columns = append(columns, column(name, textType))
	}
	want := row(names)
	for _, keys := range []int{len(names) / 2, 0} {
		g := s.name(table(numbered(prefix, keys), keys, columns...))
		if err := s.tryCreate(g); err != nil {
			return err
		}
		s.load(g, want)
		s.shows(g, want)
		if keys > 0 {
			got, err := s.scan(g, batchOf(g.Table, event{row: want}))
			s.must(err)
			s.compare("Scan by keys", g.Table, got, []row{want})
		}
	}

	g := s.create(table(prefix+"added", 1, column("id", int32Type)), row{"1"})
	t, fill := g.Table, fills{}
	for _, c := range columns {
		t = added(t, c)
		fill[t.LastID] = c.Name
	}
	g = s.follow(g, t, fill)
	s.write(g, s.next(change.Insert, joined("2", want)...))
	s.expect(g, joined("1", want), joined("2", want))
	s.expect(s.follow(g, t.Without(func(c schema.Column) bool { return c.ID > 1 }), nil), row{"1"}, row{"2"})
	return nil
}

func oddColumnNames(s *subject) {
	s.must(s.namedColumns("t", oddNames))

	// Some servers take these for the parts of one structure.
	t := table("dotted", 1, column("id", int32Type), column("n.a", arrayOf(int32Type)), column("n.b", arrayOf(int32Type)),
		column("n", arrayOf(int32Type)), column("n.size0", textType), column("v", textType), column("v.null", textType))
	want := row{"1", array("1"), array("2", "3"), array(), "a", null, "b"}
	s.shows(s.create(t, want), want)
}

func columnNamesLikeOurs(s *subject) {
	s.must(s.namedColumns("t", []string{
		"_instep_2", "_instep_1", "_instep_version", "_instep_deleted", "_instep_stamp", "_instep_count", "_instep_repeat", "_instep_gone", "_instep_keys",
		"_instep_row", "x_instep_version", "_instep__1",
	}))

	// A log shows columns of its own beside the table's, so it may refuse these.
	names := []string{"_instep_op", "_instep_position", "_instep_ordinal", "_instep_time"}
	err := s.namedColumns("u", names)
	if _, fault := errors.AsType[contract.Fault](err); !contract.IsLog(s.sink) || !fault ||
		!slices.ContainsFunc(names, func(name string) bool { return strings.Contains(err.Error(), name) }) {
		s.must(err)
	}
}

func oddTableNames(s *subject) {
	var all []generation
	for _, name := range []schema.Name{
		{Schema: "public", Table: "it's \"a\" back`tick\\"},
		{Schema: "public", Table: "_part a.b/c {x:String} ? $1 %s"},
		{Schema: "größe 表", Table: "t_instep_1_1"},
		{Schema: "public", Table: "Case"},
		{Schema: "public", Table: "case"},
		{Schema: "other", Table: "case"},
	} {
		t := notes(name.String())
		t.Name = name
		g := s.create(t, row{"1", name.String()})
		g = s.evolve(g, added(t, column("n", int32Type)), fills{3: "7"})
		s.show(g)
		all = append(all, g)
	}
	s.sweep(all...)
	for _, g := range all {
		s.expect(g, row{"1", g.Table.Name.String(), "7"})
	}
	s.sweep()
	for _, g := range all {
		if !contract.IsLog(s.sink) {
			s.expectNoTable(g.Table.Name)
		}
	}
}
