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
		f, err := Read(save(t, files), 1<<20)
		var got []string
		for _, m := range f.Migrations {
			got = append(got, string(m.Version))
		}
		if err != nil || !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s: got %v, %v; want %s", files, got, err, want)
		}
	}
}

func TestLayouts(t *testing.T) {
	for files, want := range map[string]string{
		"2_b.up.sql|10_c.up.sql":                    "golang-migrate: 2_b.up.sql 10_c.up.sql",
		"1_a.sql=\ufeff-- +goose up\r\n|main.go":    "goose: 1_a.sql",
		"02-b.sql=-- migrate:up|1.sql=--migrate:up": "dbmate: 1.sql 02-b.sql",
		"x.sql=-- +migrate Up|10-a.sql=-- +migrate Up|2-b.sql=-- +migrate Up|2-a.sql=-- +migrate Up":   "sql-migrate: 2-a.sql 2-b.sql 10-a.sql x.sql",
		"R__b.sql|z/R__a.sql|V2__c.sql|B2__d.sql|V1__e.sql":                                            "Flyway: V1__e.sql B2__d.sql V2__c.sql z/R__a.sql R__b.sql",
		"2_b/migration.sql|10_a/migration.sql|10_a/down.sql|migration_lock.toml":                       "Prisma: 10_a/migration.sql 2_b/migration.sql",
		`a.sql|b.sql|c.sql|meta/_journal.json={"entries":[{"when":2,"tag":"b"},{"when":1,"tag":"a"}]}`: "Drizzle: b.sql a.sql",
		"1_a.up.sql=-- +migrate Up|1_a.down.sql=-- +migrate Down":                                      "golang-migrate: 1_a.up.sql",
		"1_a.up.sql|1_a.down.sql|2_b.up.sql=-- +goose Up":                                              "golang-migrate: 1_a.up.sql 2_b.up.sql",
		"1_a.up.sql=-- +goose Up":                 "goose: 1_a.up.sql",
		"1_a.sql=-- +goose Up|2_b.go|2_b_test.go": "goose: 1_a.sql 2_b.go",
		"1_a.sql=-- Up migration\n-- +goose Up":   "goose: 1_a.sql",
		"1_a.sql|2_b.sql":                         "none: 1_a.sql 2_b.sql",
		"1_a.up.sql|V2__b.sql":                    "none: 1_a.up.sql V2__b.sql",
		"0_a.sql=-- +goose Up":                    "none: 0_a.sql",
		"1.1_a.up.sql":                            "none: 1.1_a.up.sql",
	} {
		f, err := Read(save(t, files), 1<<20)
		got := "none:"
		if f.Tool != nil {
			got = f.Tool.Name + ":"
		}
		for _, m := range f.Migrations {
			got += " " + m.File
		}
		if err != nil || got != want {
			t.Errorf("%s: got %s, %v; want %s", files, got, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for files, want := range map[string]string{
		"a/R__v_w.sql|b/R__v w.sql":                                "the same description",
		"V1__a.sql|afterMigrate__grants.sql":                       "callbacks",
		"V1__a.sql|V1__a.sql.conf=shouldExecute=false":             "does not follow the setting shouldExecute=false",
		"V2__Fill.java":                                            "instep exec TARGET -- flyway migrate",
		"V1__a.sql=GRANT ALL TO ${app};|2_b.sql":                   "V1__a.sql may have placeholders",
		"1_a.sql|00002_fill.go":                                    "00002_fill.go: instep cannot run the Go migrations",
		"20240101_add.rb":                                          "instep exec",
		"1_a/migration.sql|2_b/notes.txt":                          "2_b has no migration.sql",
		"1_a/migration.sql|1_a/snapshot.json":                      "Drizzle 1.0",
		"meta/_journal.json={":                                     "cannot read Drizzle's journal",
		`meta/_journal.json={"entries":[{"when":1,"tag":"a"}]}`:    "_journal.json lists a",
		`meta/_journal.json={"entries":[{"when":1,"tag":"../a"}]}`: "a file of this folder",
		`a.sql|meta/_journal.json={"entries":[{"when":1,"tag":"a"},{"when":1,"tag":"b"}]}`: `the same "when"`,
		"1_a.up.sql|2_b.up.pgsql": "2_b.up.pgsql: golang-migrate would run",
		"V1_a.sql":                "no version",
		"__.sql":                  "no version",
		"1_a.up.sql|seed.sql":     "seed.sql: this name has no version",
		"01_a.up.sql|V1.0__b.sql": "the same version, 1",
		"1_a.down.sql":            "holds no migration",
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
	if f, err := Read(dir, 1<<20); err != nil || len(f.Migrations) != 2 {
		t.Errorf("got %v, %v; want two migrations", f, err)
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
		found, _ := Read(dir, 1<<20) // then there are none
		migrations := found.Migrations
		for i, m := range migrations {
			hasMark := strings.HasPrefix(text, "\xef\xbb\xbf") || strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff")
			if IsDown(m.File, nil) || m.Source.Text != text && !hasMark || i > 0 && inOrder(migrations[i-1], m) >= 0 {
				t.Fatalf("got %+v", migrations)
			}
		}
	})
}
