package folder

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// save makes a folder. A name may be followed by = and the file's text.
func save(t *testing.T, files string) string {
	dir := t.TempDir()
	for file := range strings.SplitSeq(files, "|") {
		name, text, _ := strings.Cut(file, "=")
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestOrder(t *testing.T) {
	for files, want := range map[string]string{
		"10_c.up.sql|2_b.up.sql|2_b.down.sql|0001_a.UP.SQL|README.md|2_b.up.sql~|.3_x.sql|run.sh": "1 2 10",
		"V10__c.sql|V1_10__b.sql|v1.2__a.sql|V1.0.sql|U10__c.sql|flyway.conf|2024/V2__d.sql":      "1 1.2 1.10 2 10",
		"1_a.sql|old/0_z.up.sql|old/notes.sql|.git/V2__x.sql":                                     "1",
		"20240101120000123456789_b.up.sql|99999999999999999999_a.up.sql":                          "99999999999999999999 20240101120000123456789",
		"1_a.up.sql=SELECT '${text}'|2_after__each.sql":                                           "1 2",
	} {
		migrations, err := Read(save(t, files), 1<<20)
		var got []string
		for _, m := range migrations {
			got = append(got, string(m.Version))
		}
		if err != nil || !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s: got %v, %v; want %s", files, got, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for files, want := range map[string]string{
		"V1__a.sql|views/R__v.sql":           "R__v.sql: the repeatable",
		"V1__a.sql|B1__all.sql":              "B1__all.sql: the baseline",
		"V1__a.sql|afterMigrate__grants.sql": "callbacks",
		"V1__a.sql|V1__a.sql.conf":           "configuration",
		"V2__Fill.java":                      "Java",
		"V1__a.sql=\nGRANT ALL TO ${app};":   "V1__a.sql:2: Flyway's placeholders, such as ${app}",
		"1_a.sql|00002_fill.go":              "00002_fill.go: the Go migrations",
		"1_a.up.sql|2_b.up.pgsql":            "2_b.up.pgsql: golang-migrate would run",
		"V1_a.sql":                           "no version",
		"__.sql":                             "no version",
		"1_a.up.sql|seed.sql":                "seed.sql: this name has no version",
		"01_a.up.sql|V1.0__b.sql":            "the same version, 1",
		"1_a.down.sql":                       "holds no migration",
	} {
		if _, err := Read(save(t, files), 1<<20); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v; want %s", files, err, want)
		}
	}
}

func TestIsDown(t *testing.T) {
	beside := []string{"m/1-a-up.sql"}
	for file, want := range map[string]bool{
		"m/1_a.down.sql": true, "1_A.DOWN.SQL": true, "1_a.down.pgsql": true, "m/2024_a/down.sql": true, "U1.2__a.sql": true, "u1_2__a.sql": true, "U3.sql": true,
		"001.undo.sql": true, "1_a.rollback.sql": true, "m/1-a-down.sql": true,
		"1_a.up.sql": false, "V1__undo.sql": false, "u1.sql": false, "users.sql": false, "1_scale_down.sql": false, "down/1_a.sql": false, "1_a.down.up.sql": false, "-": false, "": false,
	} {
		if got := IsDown(file, beside); got != want {
			t.Errorf("%s: got %t", file, got)
		}
	}
}

func TestLinkedFolders(t *testing.T) {
	dir := save(t, "V1__a.sql|..data/2024/V2__b.sql")
	if err := os.Symlink("..data/2024", filepath.Join(dir, "2024")); err != nil {
		t.Fatal(err)
	}
	if migrations, err := Read(dir, 1<<20); err != nil || len(migrations) != 2 {
		t.Errorf("got %v, %v; want two migrations", migrations, err)
	}
	if err := os.Symlink(".", filepath.Join(dir, "loop")); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(dir, 1<<20); err == nil {
		t.Error("a loop of links was not refused")
	}
}

// FuzzRead checks that a folder's migrations are in order, hold their files' text, and are no down files.
func FuzzRead(f *testing.F) {
	f.Add("1_a.up.sql", "V2.1__b.sql", "SELECT 'a\r\nb'")
	f.Add("1_a.down.sql", "U1__a.sql", "${")
	f.Add("01.sql", "R__.sql", "\xef\xbb\xbf")
	f.Fuzz(func(t *testing.T, first, second, text string) {
		dir := t.TempDir()
		for _, name := range []string{first, second} {
			if !filepath.IsLocal(name) || os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600) != nil {
				return
			}
		}
		migrations, _ := Read(dir, 1<<20) // then there are none
		for i, m := range migrations {
			hasMark := strings.HasPrefix(text, "\xef\xbb\xbf") || strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff")
			if IsDown(m.File, nil) || m.Source.Text != text && !hasMark || i > 0 && migrations[i-1].Version.Compare(m.Version) >= 0 {
				t.Fatalf("got %+v", migrations)
			}
		}
	})
}
