package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"instep/internal/testdb"
)

// variant is a kind of server, and a way to capture changes there.
type variant struct{ server, capture string }

var (
	usual    = variant{"mysql", "binlog"}
	variants = []variant{usual, {"mariadb", "triggers"}, {"mysql", "triggers"}, {"mariadb", "binlog"}}
)

func (v variant) String() string { return v.server + "-" + v.capture }

func (v variant) is(word string) bool { return word == v.server || word == v.capture }

func (v variant) startServer(ctx context.Context, options ...string) (*testdb.MySQL, error) {
	if slices.Equal(options, []string{"galera"}) {
		return testdb.StartGalera(ctx, slices.Clone(testdb.Hasty)...)
	}
	if slices.Equal(options, []string{"group"}) {
		return testdb.StartGroup(ctx, slices.Clone(testdb.Hasty)...)
	}
	if v.is("mariadb") {
		return testdb.StartMariaDB(ctx, slices.Concat(options, testdb.Hasty)...)
	}
	return testdb.StartMySQL(ctx, slices.Concat(options, testdb.Hasty)...)
}

// arguments adds the way of capture to a command that takes one.
func (v variant) arguments(args []string) []string {
	if v.is("triggers") && len(args) > 0 && (args[0] == "apply" || args[0] == "plan") {
		return slices.Insert(slices.Clone(args), 1, "--capture=triggers")
	}
	return args
}

// wrap writes an instep into a folder that does the same for a script's own commands.
func (v variant) wrap(dir string) error {
	text := fmt.Sprintf("#!/bin/sh\ncase $1 in apply|plan) command=$1; shift; set -- $command %s \"$@\";; esac\nexec '%s' \"$@\"\n", strings.Join(v.arguments([]string{"apply"})[1:], ""), instep)
	return os.WriteFile(filepath.Join(dir, "instep"), []byte(text), 0o700)
}

// variantsFor returns those that a test is to run under, of those that have all the words: all of
// them, or else one, by turns.
func variantsFor(turn int, words ...string) []variant {
	fit := slices.DeleteFunc(slices.Clone(variants), func(v variant) bool {
		return slices.ContainsFunc(words, func(word string) bool { return !v.is(word) })
	})
	if everything {
		return fit
	}
	return byTurns(fit, turn)
}

// scenariosByVariant shares the files out. A line such as "# only: mysql binlog" narrows a file's variants.
func scenariosByVariant(pattern string) (map[variant][]string, error) {
	files, err := filepath.Glob(pattern)
	shares := map[variant][]string{}
	for i, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		_, rest, _ := strings.Cut(string(text), "# only:")
		only, _, _ := strings.Cut(rest, "\n")
		for _, v := range variantsFor(i, strings.Fields(only)...) {
			shares[v] = append(shares[v], file)
		}
	}
	return shares, err
}
