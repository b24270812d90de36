package schema

import (
	"slices"
	"testing"
)

// sample has had a column 4, which is dropped or excluded.
func sample() *Table {
	return &Table{ID: "1", Name: Name{"public", "orders"}, Key: []ColumnID{1}, LastID: 5, Columns: []Column{
		{ID: 1, Name: "id", Type: Type{Kind: Int, Size: 32}, NotNull: true, Native: "integer", Form: "int4"},
		{ID: 2, Name: "total", Type: Type{Kind: Int, Size: 32}, Native: "integer", Form: "int4"},
		{ID: 3, Name: "mood", Type: Type{Kind: Printed}, Native: "mood", Form: "mood", Labels: map[string]string{"1": "sad"}},
		{ID: 5, Name: "twice", Type: Type{Kind: Int, Size: 32}, Native: "integer", Form: "int4", Formula: "total * 2"},
	}}
}

func TestMean(t *testing.T) {
	type edit = func(*Table)
	const id, total, mood, twice = 0, 1, 2, 3
	add := func(c Column) edit {
		return func(t *Table) { t.Columns, t.LastID = append(t.Columns, c), max(t.LastID, c.ID) }
	}
	retype := func(i int, to Type, native string) edit {
		return func(t *Table) {
			t.Columns[i].Type = to
			t.Columns[i].Native = native
			t.Columns[i].Form = native
		}
	}
	drop := func(t *Table) { t.Columns = slices.Delete(t.Columns, total, total+1) }
	bigint, extra := Type{Kind: Int, Size: 64}, Column{ID: 6, Name: "extra", Type: Type{Kind: Text}}
	filled := Evidence{Fill: map[ColumnID]Value{4: Value("x"), 6: Value("x")}}
	for name, test := range map[string]struct {
		edits    []edit
		evidence Evidence
		effect   Effect
		why      string
	}{
		"nothing":        {effect: Same},
		"doubt":          {evidence: Evidence{Doubt: "it was rewritten"}, effect: Reload, why: "it was rewritten"},
		"renamed table":  {edits: []edit{func(t *Table) { t.Name.Table = "sales" }}, effect: Relabel},
		"another table":  {edits: []edit{func(t *Table) { t.ID = "2" }}, effect: Reload, why: "another table took its name"},
		"longer key":     {edits: []edit{func(t *Table) { t.Key = []ColumnID{1, 2} }}, effect: Reload, why: "its key changed"},
		"no key":         {edits: []edit{func(t *Table) { t.Key = nil }}, effect: Reload, why: "its key changed"},
		"swapped names":  {edits: []edit{func(t *Table) { t.Columns[id].Name, t.Columns[total].Name = "total", "id" }}, effect: Relabel},
		"not null":       {edits: []edit{func(t *Table) { t.Columns[total].NotNull = true }}, effect: Relabel},
		"dropped":        {edits: []edit{drop}, effect: Relabel},
		"added, dropped": {edits: []edit{func(t *Table) { t.LastID++ }}, effect: Relabel},

		"constant":         {edits: []edit{add(extra)}, evidence: filled, effect: Fill},
		"NULL":             {edits: []edit{add(extra)}, evidence: Evidence{Fill: map[ColumnID]Value{6: nil}}, effect: Fill},
		"same name again":  {edits: []edit{drop, add(Column{ID: 6, Name: "total", Type: bigint})}, evidence: filled, effect: Fill},
		"volatile default": {edits: []edit{add(extra)}, effect: Reload, why: "column extra was added with a value of its own in each row"},
		"generated": {
			edits: []edit{add(Column{ID: 6, Name: "extra", Formula: "id + 1"})}, evidence: filled,
			effect: Reload, why: "column extra was added with a value of its own in each row",
		},
		"no longer excluded": {edits: []edit{add(Column{ID: 4, Name: "secret"})}, evidence: filled, effect: Reload, why: "column secret is now copied"},

		"wider":           {edits: []edit{retype(total, bigint, "bigint")}, effect: Widen},
		"wider key":       {edits: []edit{retype(id, bigint, "bigint")}, effect: Widen},
		"wider and added": {edits: []edit{retype(total, bigint, "bigint"), add(extra)}, evidence: filled, effect: Widen},
		"wider by USING":  {edits: []edit{retype(total, bigint, "bigint")}, evidence: Evidence{Doubt: "USING"}, effect: Reload, why: "USING"},
		"narrower":        {edits: []edit{retype(total, Type{Kind: Int, Size: 16}, "smallint")}, effect: Reload, why: "column total went from integer to smallint"},
		"printed anew":    {edits: []edit{retype(mood, Type{Kind: Printed}, "jsonb")}, effect: Reload, why: "column mood went from mood to jsonb"},
		"as text":         {edits: []edit{func(t *Table) { t.Columns[total].Type = Type{Kind: Printed} }}, effect: Reload, why: "column total is copied in another form"},
		"renamed type":    {edits: []edit{func(t *Table) { t.Columns[mood].Native = "feeling" }}, effect: Relabel},

		"added label":   {edits: []edit{func(t *Table) { t.Columns[mood].Labels["2"] = "glad" }}, effect: Relabel},
		"renamed label": {edits: []edit{func(t *Table) { t.Columns[mood].Labels["1"] = "blue" }}, effect: Reload, why: "column mood has a renamed label"},
		"new formula":   {edits: []edit{func(t *Table) { t.Columns[twice].Formula = "total * 3" }}, effect: Reload, why: "column twice has a new expression"},
		"same formula":  {edits: []edit{func(t *Table) { t.Columns[twice].Formula = "2 * total" }}, evidence: Evidence{SameFormulas: true}, effect: Relabel},
		"no formula":    {edits: []edit{func(t *Table) { t.Columns[twice].Formula = "" }}, effect: Relabel},
	} {
		to := sample()
		for _, edit := range test.edits {
			edit(to)
		}
		if got, want := Mean(sample(), to, test.evidence), (Meaning{test.effect, test.why}); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}
