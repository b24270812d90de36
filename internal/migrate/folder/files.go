package folder

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"instep/internal/migrate"
	"instep/internal/migrate/history"
	"instep/internal/migrate/tool"
)

// readFiles reads a folder in which the files' own names give their order.
func (r *reader) readFiles() (Folder, error) {
	var f Folder
	r.paired = r.hasDownFiles()
	tools := map[string]*tool.Tool{}
	err := r.walk(".", func(file string, n name) error {
		m, its, err := r.readFile(file, n)
		f.Migrations = append(f.Migrations, m)
		tools[file] = its
		return err
	})
	if err != nil || len(f.Migrations) == 0 {
		return f, err
	}
	slices.SortStableFunc(f.Migrations, inOrder)
	f.Tool = tools[f.Migrations[0].File]
	stray := slices.IndexFunc(f.Migrations, func(m history.Migration) bool { return tools[m.File] != f.Tool })
	if stray >= 0 {
		f.Tool = nil
		f.Stray = f.Migrations[stray].Source.Name
		if err := withoutTool(f.Migrations); err != nil {
			return f, err
		}
	}
	return f, checkDistinct(f.Migrations)
}

// walk visits the files that may be migrations.
func (r *reader) walk(root string, visit func(file string, n name) error) error {
	return fs.WalkDir(os.DirFS(r.dir), root, func(file string, entry fs.DirEntry, err error) error {
		switch hidden := file != "." && strings.HasPrefix(entry.Name(), "."); {
		case err != nil:
			return fmt.Errorf("cannot read the folder %s: %w", r.dir, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || entry.IsDir():
			return nil
		case entry.Type() == fs.ModeSymlink: // as Kubernetes mounts a nested folder
			if info, err := os.Stat(r.path(file)); err == nil && info.IsDir() {
				return r.walk(file, visit)
			} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("cannot read the folder %s: %w", r.dir, err)
			}
		}
		n, err := parseName(entry.Name(), file != entry.Name())
		if err != nil {
			return fmt.Errorf("%s: %w", r.path(file), err)
		}
		if !n.runs {
			return nil
		}
		return visit(file, n)
	})
}

// readFile also returns the tool that would run the file, or nil.
func (r *reader) readFile(file string, n name) (history.Migration, *tool.Tool, error) {
	if n.inGo {
		return r.goMigration(file, n.version), tool.Goose, nil
	}
	m, err := r.read(file)
	if err != nil {
		return m, nil, err
	}
	m.Version = n.version
	m.Kind = n.kind
	if n.flyway {
		err := r.describeFlyway(&m)
		return m, tool.Flyway, err
	}
	digits, numbered := history.ParseVersion(tool.LeadingDigits(file))
	marked := migrate.MarkedFor(m.Source.Text)
	if r.paired && isUpFile(file) { // to golang-migrate, another tool's marker is a comment
		marked = ""
	}
	switch {
	case marked == tool.SQLMigrate.Name:
		m.Version = cmp.Or(m.Version, digits)
		m.ID = history.NamedID(file)
		return m, tool.SQLMigrate, nil
	case marked == tool.Dbmate.Name && numbered && cmp.Or(m.Version, digits) == digits:
		m.Version = digits
		return m, tool.Dbmate, nil
	case m.Version == "":
		return m, nil, errNoVersion(m)
	case !isInt64(m.Version): // as goose and golang-migrate store it
	case marked == tool.Goose.Name && m.Version != "0":
		return m, tool.Goose, nil
	case isUpFile(file):
		return m, tool.GolangMigrate, nil
	}
	return m, nil, nil
}

func isUpFile(file string) bool { return strings.HasSuffix(strings.ToLower(file), ".up.sql") }

// hasDownFiles reports whether the folder keeps its down parts in files of their own, as golang-migrate does.
func (r *reader) hasDownFiles() bool {
	entries, _ := os.ReadDir(r.dir) // the walk has the error
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		return strings.HasSuffix(strings.ToLower(entry.Name()), ".down.sql")
	})
}

// goMigration has a place in both histories, and is in the way only while it has yet to run.
func (r *reader) goMigration(file string, version history.Version) history.Migration {
	return history.Migration{
		Source:  migrate.Source{Name: r.path(file)},
		File:    file,
		Version: version,
		Refusal: fmt.Errorf("%s: instep cannot run the Go migrations of goose\n  %s ./your-goose-program up", r.path(file), throughExec),
	}
}

func isInt64(v history.Version) bool {
	_, err := strconv.ParseInt(string(v), 10, 64)
	return err == nil
}

func errNoVersion(m history.Migration) error {
	return fmt.Errorf("%s: this name has no version, so instep cannot tell when to run it\n  move it out of the folder, or %s", m.Source.Name, naming)
}

// withoutTool checks the files of a folder that mixes layouts, for what only a tool's own folder may have.
func withoutTool(migrations []history.Migration) error {
	for _, m := range migrations {
		switch flyway := m.ToolChecksums != nil; {
		case m.Refusal != nil:
			return m.Refusal
		case m.Version == "" && m.Kind != history.Repeatable:
			return errNoVersion(m)
		case flyway && !m.Verbatim && strings.Contains(m.Source.Text, "${"):
			return fmt.Errorf("%s may have placeholders, and they are filled in only where all files are named as Flyway's\n"+
				"  rename the other files; if the text is meant as it is, name this one as in 1_name.up.sql", m.Source.Name)
		}
	}
	return nil
}

// inOrder puts files without a version last, by their names. A baseline migration comes before the version that it includes.
func inOrder(a, b history.Migration) int {
	if a.Version == "" && b.Version == "" {
		return strings.Compare(sortName(a), sortName(b))
	}
	if a.Version == "" || b.Version == "" {
		return b.Version.Compare(a.Version)
	}
	return cmp.Or(a.Version.Compare(b.Version), cmp.Compare(b.Kind, a.Kind), strings.Compare(a.File, b.File))
}

func sortName(m history.Migration) string {
	if m.Kind != history.Repeatable {
		return m.File
	}
	_, description := tool.FlywayName(m.File)
	return description
}

func checkDistinct(migrations []history.Migration) error {
	seen := map[history.Version]string{}
	for _, m := range migrations {
		key := cmp.Or(m.ID, m.Version)
		if other, taken := seen[key]; taken && m.Kind == history.Repeatable {
			return fmt.Errorf("%s and %s have the same description\n  give one of them another", other, m.Source.Name)
		} else if taken {
			return fmt.Errorf("%s and %s have the same version, %s\n  give one of them another", other, m.Source.Name, m.Version)
		}
		seen[key] = m.Source.Name
	}
	return nil
}

// describeFlyway adds what Flyway knows a file by, and reads the configuration beside it.
func (r *reader) describeFlyway(m *history.Migration) error {
	m.ToolChecksums = []string{tool.FlywayChecksum(m.Source.Text)}
	switch m.Kind {
	case history.Repeatable:
		m.ID = history.NamedID(sortName(*m))
	case history.Cumulative:
		m.ID = history.CumulativeID(m.Version)
	}
	if !r.has(m.File + ".conf") {
		return nil
	}
	conf, err := r.read(m.File + ".conf")
	if err != nil {
		return err
	}
	for line := range strings.Lines(conf.Source.Text) {
		switch setting := strings.ToLower(strings.Join(strings.Fields(line), "")); setting {
		case "executeintransaction=false":
			m.Source.Directives.NoTransaction = true
		case "placeholderreplacement=false":
			m.Verbatim = true
		case "", "executeintransaction=true", "placeholderreplacement=true", "encoding=utf-8", "shouldexecute=true":
		default:
			if !strings.HasPrefix(setting, "#") {
				return fmt.Errorf("%s: instep does not follow the setting %s\n  remove it, or %s flyway migrate",
					conf.Source.Name, migrate.Abridge(strings.TrimSpace(line)), throughExec)
			}
		}
	}
	return nil
}
