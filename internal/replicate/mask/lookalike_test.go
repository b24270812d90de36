package mask

import (
	"strings"
	"testing"

	"instep/internal/change"
	"instep/internal/schema"
)

// tableOf reads a name and columns, which are text unless they end in id.
func tableOf(text string) *schema.Table {
	words := strings.Fields(text)
	t := &schema.Table{Name: schema.Name{Schema: "public", Table: words[0]}}
	for _, name := range words[1:] {
		t.LastID++
		c := schema.Column{ID: t.LastID, Name: name, Type: schema.Type{Kind: schema.Text}}
		if strings.HasSuffix(name, "id") {
			c.Type.Kind = schema.Int
		}
		t.Columns = append(t.Columns, c)
	}
	return t
}

func TestColumnsThatAreHeldBack(t *testing.T) {
	patterns := []string{"public.users.token", "!public.staff.token"}
	known := OriginalsIn([]change.Definition{{Table: tableOf("users id email name token")}}, patterns)
	for table, want := range map[string]string{
		"backup id email name token":              "token",
		"backup id email name TOKEN added also":   "TOKEN",
		"extract id token":                        "token",
		"users_2026 user_id token a b c":          "token",
		"users_next id email name secret":         "secret",
		"users id secret email name":              "secret",
		"staff id email name token":               "",
		"invites id token sent uses":              "",
		"newsletter id email name topic":          "",
		"users_roles id user_id kind role":        "",
		"users_archive id email name archiver_id": "",
	} {
		next := tableOf(table)
		var got []string
		for _, id := range known.HoldBack(next, nil, func(schema.Column) bool { return false }, true, patterns).IDs() {
			got = append(got, next.Columns[next.Index(id)].Name)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: held back %q, not %q", table, got, want)
		}
	}
}
