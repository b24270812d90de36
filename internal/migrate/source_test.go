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
		if err != nil || strings.Count(text, "'")%2 == 1 {
			return
		}
		const down = "DROP everything"
		text += "\n-- +goose Up\n-- +goose Down\n" + down
		up, _, err := upParts(t.Context(), quotes{}, []Source{{Name: "f", Text: text}})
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

// The checksum is the first release's, which took it after it had changed the line ends.
func TestChecksumIgnoresLineEnds(t *testing.T) {
	const released = "0839e7c8f4d5eb43126582cfdcf315be9c2c5808185f30af3d9f205da3c65cb7"
	sum := func(text string) string { return Migration{Source: Source{Text: text}}.checksum() }
	if got := sum("UPDATE users SET n = n + 1;\r\n"); got != released {
		t.Errorf("got %s", got)
	}
	if sum("SELECT 'a\r\nb';\r\n\ufeffSELECT 1;") != sum("SELECT 'a\nb';\nSELECT 1;") {
		t.Error("CRLF gives another checksum")
	}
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
			up, _, err = upParts(t.Context(), quotes{}, up)
			if err != nil {
				t.Fatalf("%q: %v", test.text, err)
			}
			if up[0].Directives != test.want || up[0].Text != test.kept || up[1].Directives != (Directives{}) {
				t.Errorf("%q is read as %+v", test.text, up)
			}
		}
	}
}

func TestBadDirectives(t *testing.T) {
	for text, want := range map[string]string{
		"a\r\n-- instep: bach\r\n":  `f:2: instep does not know the word "bach"`,
		"-- instep: batch UPDATE t": `f:1: instep does not know the word "UPDATE"`,
		"a\n\n-- instep:":           "f:3: no word follows",
		"a; -- instep: batch":       "f:1: a comment for instep holds for its whole file",
		"-- instep: batch":          "f: a comment for instep holds only for its own file",
	} {
		_, _, err := upParts(t.Context(), quotes{}, []Source{{Name: "f", Text: text}, {Name: "g", Text: "b"}})
		if err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
