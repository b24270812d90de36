package binlog

import (
	"testing"

	"instep/internal/mysql"
)

// FuzzGTIDs checks that a position means the same once it has been stored and read again.
func FuzzGTIDs(f *testing.F) {
	f.Add("5e1c0a52-0000-4000-8000-000000000001:1-9:12:tag:3,\n5e1c0a52-0000-4000-8000-000000000002:4", false)
	f.Add("0-1-100,7-2-5", true)
	f.Fuzz(func(t *testing.T, text string, mariaDB bool) {
		db := &mysql.DB{}
		if mariaDB {
			db.Banner = "10.11.0-MariaDB"
		}
		set, err := ParseGTIDs(db, text)
		if err != nil {
			return
		}
		if again, err := ParseGTIDs(db, set.String()); err != nil || again.String() != set.String() {
			t.Fatalf("%q is stored as %q, which reads as %q, %v", text, set, again, err)
		}
	})
}
