package input

import (
	"strings"
	"testing"

	"instep/internal/lake/evolution"
	"instep/internal/lake/values"
	"instep/internal/schema"
)

func TestMembers(t *testing.T) {
	s := &evolution.Schema{Columns: []evolution.Column{
		{Name: `a":`, Type: schema.Type{Kind: schema.Text}}, {Name: "l", Type: schema.Type{Kind: schema.Text, Array: true}}, {Name: "n", Type: schema.Type{Kind: schema.Int, Size: 8}},
	}}
	for line, want := range map[string]string{
		`{}`:                                   "null null null",
		`{ }`:                                  "null null null",
		`{"a\":":"}\\","l":["]",",\""],"n":1}`: `"}\\" ["]",",\""] 1`,
		"{ \"\\u006e\" :\t-1e0 , \"l\" : [ null , \"\" ] }": `null [null,""] -1`,
		`{"l":{"a":[1,{"b":2}]},"n":1}`:                     "it is not a JSON array",
		`{"":1}`:                                            "no such column",
		`"{"`:                                               "does not begin with {",
		`{"n":1}{"n":2}`:                                    "not one JSON object",
	} {
		var got []string
		if err := readLines(t.Context(), "f", strings.NewReader(line), s, func(row []schema.Value) error {
			for i, v := range row {
				got = append(got, string(values.AppendJSON(nil, s.Columns[i].Type, v)))
			}
			return nil
		}); err != nil {
			got = []string{err.Error()}
		}
		if text := strings.Join(got, " "); !strings.Contains(text, want) {
			t.Errorf("%s gave %s, want %s", line, text, want)
		}
	}
}
