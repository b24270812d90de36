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
