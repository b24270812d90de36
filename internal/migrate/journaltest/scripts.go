package journaltest

import (
	"fmt"
	"strings"
	"time"

	"instep/internal/migrate"
)

const (
	insertRow = "INSERT INTO @t (id, note) VALUES (1, 'a')"
	countRows = "SELECT count(*) FROM @t"
)

func testSecondRun(s *suite) {
	create := "CREATE TABLE @t " + s.server.Table
	for _, c := range []struct {
		script string
		holds  bool
	}{
		{create + "; " + insertRow, true},
		{addColumn + "; " + insertRow, true},
		{"ALTER TABLE @t DROP COLUMN added", true},
		{insertRow, false},
		{"CREATE TABLE IF NOT EXISTS @t " + s.server.Table + "; " + insertRow, false},
		{addColumn + "; " + insertRow + "; ALTER TABLE @t DROP COLUMN added", false},
		{"DELETE FROM @t WHERE id = 1", false},
		{"TRUNCATE TABLE @t", false},
		{"DROP TABLE IF EXISTS @t; " + create, false},
	} {
		before := time.Now().UTC().Format(time.DateTime)
		s.mustApply(c.script)
		s.query(insertRow)
		rows := s.query(countRows)
		planned, planErr := migrate.Preview(s.Context(), s.open(), s.sources(c.script), usual)
		plan, err := s.apply(usual, c.script)
		if c.holds && (err != nil || planErr != nil || !plan.Applied || !planned.Applied) {
			s.Fatalf("%s is not taken as applied: %v, %v", c.script, planErr, err)
		}
		if !c.holds {
			s.Log(c.script)
			s.fails(planErr, "--again")
			s.fails(err, planErr.Error())
			_, when, _ := strings.Cut(err.Error(), "ran at ")
			if when < before {
				s.Fatalf("it ran after %s, and the error is: %v", before, err)
			}
		}
		s.expect(countRows, rows)
	}

	// A change to its table does not let it run twice, and --again does.
	s.query("ALTER TABLE @t ADD COLUMN other int")
	_, err := s.apply(usual, insertRow)
	s.fails(err, "--again")
	again := usual
	again.Again = true
	_, err = s.apply(again, insertRow)
	s.must(err)
	s.expect(countRows, "2")

	// Once all its tables are gone, it is a new job.
	s.query("DROP TABLE @t")
	s.mustApply(create + "; " + insertRow)
	s.expect(countRows, "1")
}

func testGrownList(s *suite) {
	s.createTable()
	s.mustApply(insertRow)
	s.query("ALTER TABLE @t ADD COLUMN other int")
	s.mustApply(insertRow, addColumn)
	s.mustApply(insertRow, addColumn, insertRow)
	s.expect(countRows, "2")
	_, err := s.apply(usual, insertRow, addColumn, insertRow)
	s.fails(err, "--again")

	s.query("ALTER TABLE @t DROP COLUMN other")
	_, err = s.apply(usual, insertRow, addColumn, insertRow, insertRow)
	s.fails(err, "up to file3:1")
	s.expect(countRows, "2")
}

func testDownParts(s *suite) {
	s.createTable()
	files := []string{
		"-- +goose Up\n-- +goose StatementBegin\n%s;\n-- +goose StatementEnd\n\n-- +goose Down\nDROP TABLE @t;\n",
		"-- migrate:up transaction:false\r\n%s\r\n-- migrate:down transaction:false\r\nDROP TABLE @t;\r\n",
		"-- +migrate Down\nDROP TABLE @t;\n-- +migrate Up notransaction\n%s;",
		"--+GOOSE  UP\n%s; -- it's\n\t--+goose down\nDROP TABLE @t; what's this",
		"-- +goose Up\n-- +goose Down\nDROP TABLE @t;\n\ufeff-- +goose Up\n%s;\n-- +goose Down\nDROP TABLE @t;",
		"-- +goose Up\r%s;\r--\u00a0+goose Down\rDROP TABLE @t;\n",
		"%s;\n-- //@UNDO\nDROP TABLE @t;",
		"%s;\n---- create above / drop below ----\nDROP TABLE @t;",
		"# --- !Ups\n%s;\n# --- !Downs\nDROP TABLE @t;",
		"-- migrate: download first\n%s;",
		"-- migrate:up\nSELECT 1\n-- migrate:down\nDROP TABLE @t;\n-- migrate:up\n%s\n-- migrate:down\nDROP TABLE @t;",
		"-- +goose Up\n-- +goose ENVSUB ON\n${INSTEP_UNSET:-}%s;\n-- +goose Down\n${INSTEP_UNSET:-DROP} TABLE @t;",
		"SELECT 1;--> statement-breakpoint\n%s\n--> statement-breakpoint\n",
	}
	for _, statement := range s.server.Enclosing {
		files = append(files, "-- +goose Up\n"+fmt.Sprintf(statement, "-- +goose Down")+";\n%s;\n-- +goose Down\nDROP TABLE @t;")
	}
	for i, file := range files {
		s.Logf("%q", file)
		s.mustApply(fmt.Sprintf(file, fmt.Sprintf("INSERT INTO @t (id, note) VALUES (%d, 'up')", i)))
		s.expect(countRows+" WHERE note = 'up'", fmt.Sprint(i+1))
	}
	_, err := s.apply(usual, "SELECT 1;\n-- migrate:down\nDROP TABLE @t")
	s.fails(err, "file1:2: this begins a down part for dbmate")
	_, err = s.apply(usual, "-- +goose Up\n-- +goose ENVSUB ON\nSELECT '${INSTEP_UNSET?}'")
	s.fails(err, "file1:3: cannot fill in")
	_, err = s.apply(usual, "-- +goose Up\nSELECT 'it's';\n-- +goose Down\nDROP TABLE @t")
	s.fails(err, "file1:")
	s.expect(countRows+" WHERE note = 'up'", fmt.Sprint(len(files)))
}

func testLineEnds(s *suite) {
	s.createTable()
	const note = "a\r\n\ufeffb\n-- +goose Down\r\n\rc"
	script := "-- one\r\nINSERT INTO @t (id, note)\r\nVALUES (1, '" + note + "');\r\n\ufeffSELECT 1;\r\n"
	s.mustApply(script)
	s.expect("SELECT "+s.server.Hex+" FROM @t", fmt.Sprintf("%X", note))
	_, err := s.apply(usual, strings.ReplaceAll(script, "\r\n", "\n"))
	s.fails(err, "--again")
}

// testReleasedID checks that a file with CRLF keeps the id that it had when its literals lost theirs.
func testReleasedID(s *suite) {
	script, err := s.open().Load(s.Context(), s.sources("SELECT 'a\r\nb';\r\n"))
	s.must(err)
	if id := script.Statements()[0].Digest; id != s.server.ReleasedID {
		s.Fatalf("the id is %s, and was %s", id, s.server.ReleasedID)
	}
}
