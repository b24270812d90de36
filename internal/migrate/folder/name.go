package folder

import (
	"errors"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"instep/internal/migrate/history"
)

const naming = "name files as in 1_create.up.sql, 1_create.sql or V1.2__create.sql"

// programs are the endings of migrations that are not SQL.
var programs = []string{".java", ".class", ".kt", ".groovy", ".sh", ".bash", ".ps1", ".bat", ".cmd", ".py"}

// dialects are other endings that people give to SQL. golang-migrate takes any.
var dialects = []string{".psql", ".pgsql", ".mysql", ".ddl", ".txt"}

// callbacks follow "before" or "after" in the names of Flyway's callbacks.
var callbacks = []string{"migrate", "each", "repeatables", "versioned", "undo", "clean", "info", "validate", "baseline", "repair", "connect", "createschema"}

// flywayKinds are by the first letter of a name.
var flywayKinds = map[byte]history.Kind{'v': history.Versioned, 'b': history.Cumulative, 'r': history.Repeatable}

// throughExec is the way out for what only a tool itself can run. The tool's command follows.
const throughExec = "run the tool itself through instep, as in: instep exec TARGET --"

// name is what a file's name says.
type name struct {
	runs    bool
	kind    history.Kind
	version history.Version
	flyway  bool
	inGo    bool // one of goose's Go migrations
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
		if _, versioned := history.ParseVersion(number); versioned && (head != stem || filepath.Base(file)[0] == 'U') {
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

// parseName reads a file's name. Only Flyway looks into nested folders.
func parseName(file string, nested bool) (name, error) {
	file = strings.ToLower(file)
	ending := path.Ext(file)
	stem := strings.TrimSuffix(file, ending)
	if !nested && slices.Contains(dialects, ending) && strings.HasSuffix(stem, ".up") {
		return name{}, errors.New("golang-migrate would run this file, and instep runs only those that end in .sql\n  rename it")
	}
	number, _, _ := strings.Cut(strings.TrimSuffix(stem, ".up"), "_")
	if version, numbered := history.ParseVersion(number); numbered && !nested && ending == ".go" && !strings.HasSuffix(stem, "_test") {
		return name{runs: true, version: version, inGo: true}, nil
	}
	if stem == "" || ending != ".sql" && !slices.Contains(programs, ending) {
		return name{}, nil
	}
	head, _, _ := strings.Cut(stem, "__")
	version, versioned := history.ParseVersion(head[min(1, len(head)):])
	event := strings.TrimPrefix(strings.TrimPrefix(head, "before"), "after")
	flyway := versioned && (head[0] == 'v' || head[0] == 'b') || head == "r" && head != stem
	switch {
	case versioned && head[0] == 'u':
		return name{}, nil
	case flyway && ending != ".sql":
		return name{}, errors.New("instep cannot run the Java and script migrations of Flyway\n  " + throughExec + " flyway migrate")
	case flyway:
		return name{runs: true, kind: flywayKinds[head[0]], version: version, flyway: true}, nil
	case event != head && slices.ContainsFunc(callbacks, func(c string) bool { return strings.HasPrefix(event, c) }), head == "createschema":
		return name{}, errors.New("the callbacks of Flyway are not supported\n  move it out of the folder and apply it as a file, with --again, or " +
			throughExec + " flyway migrate")
	case nested || ending != ".sql" || IsDown(file, nil):
		return name{}, nil
	}
	version, _ = history.ParseVersion(number)
	return name{runs: true, version: version}, nil
}
