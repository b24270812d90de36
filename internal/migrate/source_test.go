package migrate

import (
	"context"
	"strings"
	"testing"

	"instep/internal/config"
)

// quotes is a dialect with nothing but single quotes.
type quotes struct{}

func (quotes) EndsInside(_ context.Context, sql string) (bool, error) {
	return strings.Count(sql, "'")%2 == 1, nil
}

// FuzzUpParts takes any file as far as the SQL that is loaded. Each line is kept as it is or left
// out in its place, and whatever the file holds, a down part that is added to it is left out.
func FuzzUpParts(f *testing.F) {
	for _, seed := range []string{"a\r\nb", "-- +goose Up\n'\n-- +goose Down\n'", "\ufeff-- migrate:up\n\ufeffa\n--migrate:down\nb", "\xff\xfea\x00", "-- //@UNDO", "a\rb"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		text, err := config.ReadExact("f", strings.NewReader(string(file)), 1<<20)
		letters := strings.ToLower(strings.Join(strings.Fields(text), ""))
		rewritten := strings.Contains(letters, "statement") || strings.Contains(letters, "envsub") || strings.Count(letters, dbmateUp) > 1
		if err != nil || rewritten || strings.Count(text, "'")%2 == 1 {
			return
		}
		const down = "DROP everything"
		text += "\n-- +goose Up\n-- +goose Down\n" + down
		up, _, err := UpParts(t.Context(), quotes{}, []Source{{Name: "f", Text: text}})
		if err != nil {
			return
		}
		lines, kept := strings.Split(text, "\n"), strings.Split(up[0].Text, "\n")
		if len(kept) != len(lines) || kept[len(kept)-1] != "" {
			t.Fatalf("%q is read as %q", text, up[0].Text)
		}
		for i, line := range kept {
			if line != "" && !strings.Contains(strings.TrimSuffix(lines[i], "\r"), "\r") && line != lines[i] && byteOrderMark+line != lines[i] {
				t.Fatalf("line %d of %q is read as %q", i+1, text, line)
			}
		}
	})
}

func TestDirectives(t *testing.T) {
	batch, both := Directives{Batch: true}, Directives{AllowBlocking: true, Batch: true}
	for _, test := range []struct {
		text string
		want Directives
		kept string
	}{
		{"-- instep: batch\na", batch, "\na"},
		{"\ufeff--INSTEP:Batch\r\na", batch, "\na"},
		{"a\n \t--  instep  :  allow-blocking  ", Directives{AllowBlocking: true}, "a\n"},
		{"-- instep: batch\n-- instep: allow-blocking\na", both, "\n\na"},
		{"-- instep: allow-blocking, batch\na", both, "\na"},
		{"-- instep: batch\n-- +goose Up\na\n-- +goose Down\n-- instep: allow-blocking, or else", batch, "\n\na\n\n"},
		{"'\n-- instep: batch\n'", Directives{}, "'\n-- instep: batch\n'"},
		{"\ufeffa '-- instep: nothing'", Directives{}, "a '-- instep: nothing'"},
		{"-- try -- instep: batch\n-- instep runs this\na", Directives{}, "-- try -- instep: batch\n-- instep runs this\na"},
	} {
		up := []Source{{Name: "f", Text: test.text}, {Name: "g", Text: "b"}}
		for range 2 { // as a folder's files are
			var err error
			up, _, err = UpParts(t.Context(), quotes{}, up)
			if err != nil {
				t.Fatalf("%q: %v", test.text, err)
			}
			if up[0].Directives != test.want || up[0].Text != test.kept || up[1].Directives != (Directives{}) {
				t.Errorf("%q is read as %+v", test.text, up)
			}
		}
	}
}

func TestOtherToolsAnnotations(t *testing.T) {
	t.Setenv("ROLE", "app")
	for _, test := range []struct {
		text, kept    string
		noTransaction bool
	}{
		{"-- +goose Up\na\n-- +goose Down\n-- +goose no transaction", "\na\n\n", true},
		{"-- migrate:up transaction:false\r\na", "\na", true},
		{"-- migrate:up\na\n-- migrate:down transaction:false", "\na\n", false},
		{"-- migrate:up\na\n-- migrate:down\nb\n-- migrate:up\nc", "\na\n\n\n;\nc", true},
		{"-- +goose Up\n-- Down migration below\na\n-- +goose Down\n-- Up migration undone\nb", "\n\na\n\n\n", false},
		{"-- Up Migration\na\n-- Down Migration\nb", "\na\n\n", false},
		{"-- +migrate Up notransaction\na", "\na", true},
		{"---- tern: disable-tx ----\na", "\na", true},
		{"'\n-- +goose NO TRANSACTION\n'", "'\n-- +goose NO TRANSACTION\n'", false},
		{"--+goose StatementBegin\r\na\r\n--+goose StatementEnd\r\nb", "\na\r\n;\nb", false},
		{"'\n';--> statement-breakpoint\nb\n--> statement-breakpoint\n'--> statement-breakpoint'", "'\n';;\nb\n;\n'--> statement-breakpoint'", false},
		{"$ROLE\n-- +goose ENVSUB ON\n$ROLE $$ROLE\n-- +goose ENVSUB OFF\n$ROLE", "$ROLE\n\napp $ROLE\n\n$ROLE", false},
		{"-- +goose StatementBegin\n'\n-- +goose ENVSUB ON\n$ROLE'\n-- +goose StatementEnd\nb", "\n'\napp'\n\n;\nb", false},
	} {
		up := []Source{{Name: "f", Text: test.text}}
		for range 2 { // as a folder's files are
			var err error
			up, _, err = UpParts(t.Context(), quotes{}, up)
			if err != nil {
				t.Fatalf("%q: %v", test.text, err)
			}
			if up[0].Text != test.kept || up[0].Directives.NoTransaction != test.noTransaction {
				t.Errorf("%q is read as %#v", test.text, up[0])
			}
		}
	}
}

func TestBadDirectives(t *testing.T) {
	for text, want := range map[string]string{
		"a\r\n-- instep: bach\r\n":              `f:2: instep does not know the word "bach"`,
		"-- instep: batch UPDATE t":             `f:1: instep does not know the word "UPDATE"`,
		"-- +goose StatementBegin\na":           "f:1: this StatementBegin has no StatementEnd",
		"-- +goose ENVSUB ON\n${INSTEP_UNSET?}": "f:2: cannot fill in",
		"a\n\n-- instep:":                       "f:3: no word follows",
		"a; -- instep: batch":                   "f:1: a comment for instep holds for its whole file",
		"-- instep: batch":                      "f: a comment for instep holds only for its own file",
	} {
		_, _, err := UpParts(t.Context(), quotes{}, []Source{{Name: "f", Text: text}, {Name: "g", Text: "b"}})
		if err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
