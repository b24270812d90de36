package applycmd

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"instep/internal/cli/command"
	"instep/internal/migrate/folder"
	"instep/internal/migrate/history"
	"instep/internal/migrate/tool"
)

// placeholderVariable begins the environment variables in which Flyway takes its placeholders.
const placeholderVariable = "FLYWAY_PLACEHOLDERS_"

// folderFlags are those that only a folder of migrations takes.
type folderFlags struct {
	baseline     string
	table        string
	placeholders []string
}

func (f *folderFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.baseline, "baseline", "", "record a folder's files up to this `version` as applied, without running them")
	flags.StringVar(&f.table, "history-table", "", "the `table` in which a folder's own tool keeps its history, or none to leave that alone")
	flags.StringArrayVar(&f.placeholders, "placeholder", nil, "fill in one of Flyway's placeholders, as `name=value`; repeatable")
}

// checkUnused is for a command that has no folder.
func (f *folderFlags) checkUnused() error {
	switch {
	case f.baseline != "":
		return command.Usagef("--baseline is for a folder of migrations")
	case f.table != "":
		return command.Usagef("--history-table is for a folder of migrations")
	case len(f.placeholders) > 0:
		return command.Usagef("--placeholder is for a folder of Flyway's migrations")
	}
	return nil
}

func (f *folderFlags) read(dir string) (*history.Folder, error) {
	found, err := folder.Read(dir, maxSQLSize)
	if err != nil {
		return nil, command.Usage(err)
	}
	result := &history.Folder{Migrations: found.Migrations}
	if f.table != tool.NoTable {
		result.Stray = found.Stray
	}
	result.Baseline, err = f.parseBaseline(dir, found.Migrations)
	switch {
	case err != nil:
		return nil, err
	case len(f.placeholders) > 0 && found.Tool != tool.Flyway:
		return nil, command.Usagef("--placeholder is for a folder of Flyway's migrations, and %s has other files", dir)
	case found.Tool == nil && f.table != "" && f.table != tool.NoTable:
		return nil, command.Usagef("--history-table is for a folder whose files all have the layout of one tool, and those in %s do not", dir)
	case found.Tool == nil:
		return result, nil
	}
	settings, err := f.settings(found.Tool)
	result.Tool = found.Tool.With(settings)
	return result, err
}

func (f *folderFlags) parseBaseline(dir string, migrations []history.Migration) (history.Version, error) {
	if f.baseline == "" || history.Version(f.baseline) == history.BaselineNone {
		return history.Version(f.baseline), nil
	}
	baseline, ok := history.ParseVersion(strings.TrimLeft(f.baseline, "Vv"))
	if !ok {
		return "", command.Usagef("--baseline takes a version, such as 12 or 1.2, and not %q", f.baseline)
	}
	last := slices.MaxFunc(migrations, func(a, b history.Migration) int { return a.Version.Compare(b.Version) }).Version
	last = cmp.Or(last, "0")
	if baseline.Compare(last) > 0 {
		return "", command.Usagef("--baseline %s is past the last version in %s, which is %s", f.baseline, dir, last)
	}
	return baseline, nil
}

// settings takes from the tool's own environment variables what the flags do not say.
func (f *folderFlags) settings(t *tool.Tool) (tool.Settings, error) {
	s := tool.Settings{
		Table:          cmp.Or(f.table, os.Getenv(t.TableVariable)),
		Placeholders:   map[string]string{},
		NoPlaceholders: strings.EqualFold(os.Getenv("FLYWAY_PLACEHOLDER_REPLACEMENT"), "false"),
		Started:        time.Now(),
	}
	var pairs []string
	for _, variable := range os.Environ() {
		if pair, found := strings.CutPrefix(variable, placeholderVariable); found {
			pairs = append(pairs, pair)
		}
	}
	for _, pair := range append(pairs, f.placeholders...) {
		name, value, found := strings.Cut(pair, "=")
		if !found {
			return s, command.Usagef("--placeholder takes a name and a value, as in role=app")
		}
		s.Placeholders[strings.ToLower(name)] = value
	}
	return s, nil
}
