package values

import (
	"bytes"
	"encoding/json"
	"testing"
)

// FuzzJSON checks that scan prints whatever append accepts, in a way that append reads as the same.
func FuzzJSON(f *testing.F) {
	for name, text := range map[string]string{"bigint unsigned": "1.5e1", "decimal(40,3)": `"-0.5"`, "real": "1e-40", "date": `"2025-01-31"`, "boolean": "true", "binary": `"AP8="`,
		"timestamptz(3)": `"0001-01-31T12:00:00.5+02"`, "varchar(3)[]": `["é\n", null]`, "uuid": `"5e1c0a52-0000-4000-8000-000000000001"`} {
		f.Add(name, []byte(text))
	}
	f.Fuzz(func(t *testing.T, name string, text []byte) {
		typ, err := ParseType(name)
		text = bytes.TrimSpace(text)
		if err != nil || !json.Valid(text) {
			return
		}
		if again, err := ParseType(TypeName(typ)); err != nil || again != typ {
			t.Fatalf("%q prints as %q", name, TypeName(typ))
		}
		v, err := ParseJSON(typ, text)
		if err != nil {
			return
		}
		printed := AppendJSON(nil, typ, v)
		if again, err := ParseJSON(typ, printed); err != nil || !json.Valid(printed) || !bytes.Equal(again, v) {
			t.Fatalf("%s as %s prints as %s: %v", text, name, printed, err)
		}
	})
}
