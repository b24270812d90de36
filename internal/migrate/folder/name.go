package folder

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"instep/internal/migrate"
)

const naming = "name files as in 1_create.up.sql, 1_create.sql or V1.2__create.sql"

// programs are the endings of migrations that are not SQL.
var programs = []string{".java", ".class", ".kt", ".groovy", ".sh", ".bash", ".ps1", ".bat", ".cmd", ".py"}

// dialects are other endings that people give to SQL. golang-migrate takes any.
var dialects = []string{".psql", ".pgsql", ".mysql", ".ddl", ".txt"}

// callbacks follow "before" or "after" in the names of Flyway's callbacks.
var callbacks = []string{"migrate", "each", "repeatables", "versioned", "undo", "clean", "info", "validate", "baseline", "repair", "connect", "createschema"}

// name is what a file's name says. A file without a version is not run.
type name struct {
	version migrate.Version
	flyway  bool
}

// IsDown reports whether a file's path says that it takes a migration back. The others are the paths beside it.
func IsDown(file string, others []string) bool {
	words := strings.Split(strings.ToLower(filepath.Base(file)), ".")
	if len(words) < 2 {
		return false
	}
	stem := strings.Join(words[:len(words)-1], ".")
	head, _, _ := strings.Cut(stem, "__")
	if number, isUndo := strings.CutPrefix(head, "u"); isUndo {
		// Without a description, only the capital tells Flyway's U1.sql from any other name.
		if _, versioned := migrate.ParseVersion(number); versioned && (head != stem || filepath.Base(file)[0] == 'U') {
			return true
		}
	}
	if last := words[len(words)-2]; last == "down" || len(words) > 2 && (last == "undo" || last == "rollback") {
		return true
	}
	// A name such as scale_down.sql says so only beside its scale_up.sql.
	front, found := strings.CutSuffix(strings.ToLower(file), "down.sql")
	return found && slices.ContainsFunc(others, func(other string) bool { return strings.EqualFold(other, front+"up.sql") })
}

// parseName reads a file's name. Of the two tools only Flyway looks into nested folders.
func parseName(file string, nested bool) (name, error) {
	file = strings.ToLower(file)
	ending := path.Ext(file)
	stem := strings.TrimSuffix(file, ending)
	if strings.HasSuffix(file, ".sql.conf") {
		return name{}, errors.New("the script configuration files of Flyway are not supported\n  remove it: instep finds by itself what cannot run in a transaction")
	}
	if !nested && slices.Contains(dialects, ending) && strings.HasSuffix(stem, ".up") {
		return name{}, errors.New("golang-migrate would run this file, and instep runs only those that end in .sql\n  rename it")
	}
	number, _, _ := strings.Cut(strings.TrimSuffix(stem, ".up"), "_")
	if _, numbered := migrate.ParseVersion(number); numbered && !nested && ending == ".go" && !strings.HasSuffix(stem, "_test") {
		return name{}, errors.New("the Go migrations of goose are not supported\n  write it as SQL")
	}
	if stem == "" || ending != ".sql" && !slices.Contains(programs, ending) {
		return name{}, nil
	}
	head, _, _ := strings.Cut(stem, "__")
	version, versioned := migrate.ParseVersion(head[min(1, len(head)):])
	event := strings.TrimPrefix(strings.TrimPrefix(head, "before"), "after")
	switch {
	case versioned && head[0] == 'u':
		return name{}, nil
	case versioned && head[0] == 'b':
		return name{}, errors.New("the baseline migrations of Flyway are not supported\n  move it out of the folder, or make it the first V file")
	case versioned && head[0] == 'v' && ending != ".sql":
		return name{}, errors.New("the Java and script migrations of Flyway are not supported\n  write it as SQL")
	case versioned && head[0] == 'v':
		return name{version, true}, nil
	case head == "r" && head != stem:
		return name{}, errors.New("the repeatable migrations of Flyway are not supported\n  move it out of the folder, and apply it as a file afterwards, with --again")
	case event != head && slices.ContainsFunc(callbacks, func(c string) bool { return strings.HasPrefix(event, c) }), head == "createschema":
		return name{}, errors.New("the callbacks of Flyway are not supported\n  move it out of the folder, and apply it as a file, with --again")
	case nested || ending != ".sql" || IsDown(file, nil):
		return name{}, nil
	}
	if version, ok := migrate.ParseVersion(number); ok {
		return name{version: version}, nil
	}
	return name{}, fmt.Errorf("this name has no version, so instep cannot tell when to run it\n  move it out of the folder, or %s", naming)
}
