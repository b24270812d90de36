package e2e

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"instep/internal/testdb"
)

// framework is a migration framework, with a project of its name in testdata/frameworks.
//
// Every project has the same six migrations. They make the tables, add foreign keys with their indexes, make a
// column NOT NULL with a default, change rows in code, widen a referenced key, and change a column's type.
// Like a team's own, its settings find the server by variables that instep knows nothing of, here DB_*.
type framework struct {
	name    string
	program func() (string, error)
	// The program's arguments that apply the first migration, apply the rest, undo the last, and undo all but the first.
	first, forward, back, backToFirst string
	// unlock, if set, is what the framework needs after it has been killed, with or without instep.
	unlock string
	// recipe reads DATABASE_URL.
	recipe snippet
	// forgetTimes gives the framework's history the same timestamps everywhere.
	forgetTimes string
}

// snippet is text in one of a project's files, which docs/frameworks.md shows too.
type snippet struct{ file, text string }

var (
	django = framework{
		name:        "django",
		program:     testdb.FrameworkPython,
		first:       "manage.py migrate shop 0001",
		forward:     "manage.py migrate",
		back:        "manage.py migrate shop 0005",
		backToFirst: "manage.py migrate shop 0001",
		recipe: snippet{"settings.py", `if "DATABASE_URL" in os.environ:
    import dj_database_url
    DATABASES["default"].update(dj_database_url.config())
`},
		forgetTimes: "UPDATE django_migrations SET applied = '2026-01-01'",
	}
	alembic = framework{
		name:        "alembic",
		program:     testdb.FrameworkPython,
		first:       "-m alembic upgrade 0001",
		forward:     "-m alembic upgrade head",
		back:        "-m alembic downgrade -1",
		backToFirst: "-m alembic downgrade 0001",
		recipe: snippet{"migrations/env.py", `if "DATABASE_URL" in os.environ:
    url = os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:", 1)
    config.set_main_option("sqlalchemy.url", url.replace("%", "%%"))
`},
	}
	rails = framework{
		name:        "rails",
		program:     testdb.Ruby,
		first:       "bin/rails db:migrate VERSION=20260101000001",
		forward:     "bin/rails db:migrate",
		back:        "bin/rails db:rollback",
		backToFirst: "bin/rails db:migrate VERSION=20260101000001",
		recipe: snippet{"config/database.yml", `  url: <%= ENV["DATABASE_URL"]&.sub(/\Amysql:/, "mysql2:") %>
`},
		forgetTimes: "UPDATE ar_internal_metadata SET created_at = '2026-01-01', updated_at = '2026-01-01'",
	}
	knex = framework{
		name:        "knex",
		program:     testdb.Knex,
		first:       "migrate:up",
		forward:     "migrate:latest --disable-transactions",
		back:        "migrate:down",
		backToFirst: "migrate:rollback --disable-transactions",
		unlock:      "migrate:unlock",
		recipe: snippet{"knexfile.js", `config.connection = process.env.DATABASE_URL ?? config.connection;
`},
		forgetTimes: "UPDATE knex_migrations SET migration_time = '2026-01-01'",
	}
	frameworks = []framework{django, alembic, rails, knex}
)

// The settings for one transaction for each migration.
var (
	alembicTransactions = snippet{"migrations/env.py", "transaction_per_migration=True,\n"}
	knexTransactions    = snippet{"migrations/0002_foreign_keys.js", "exports.config = { transaction: true };\n"}
)

func TestDocsRecipes(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/frameworks.md")
	must(t, err)
	shown := func(f framework, s snippet) {
		text, err := os.ReadFile(filepath.Join("testdata/frameworks", f.name, s.file))
		must(t, err)
		if !strings.Contains(string(text), s.text) || !strings.Contains(string(page), s.text) {
			t.Errorf("docs/frameworks.md and %s's %s must both have:\n%s", f.name, s.file, s.text)
		}
	}
	for _, f := range frameworks {
		shown(f, f.recipe)
	}
	shown(alembic, alembicTransactions)
	shown(knex, knexTransactions)
}

// project is a copy of a framework's project, in which the framework may write.
type project struct {
	dir, program string
}

// checkOut copies the project, less some snippets.
func (f framework) checkOut(t *testing.T, without ...snippet) project {
	t.Helper()
	program, err := f.program()
	must(t, err)
	p := project{dir: t.TempDir(), program: program}
	must(t, os.CopyFS(p.dir, os.DirFS(filepath.Join("testdata/frameworks", f.name))))
	if f.name == knex.name {
		must(t, os.Symlink(filepath.Dir(filepath.Dir(program)), filepath.Join(p.dir, "node_modules")))
	}
	for _, s := range without {
		path := filepath.Join(p.dir, s.file)
		text, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, []byte(strings.Replace(string(text), s.text, "", 1)), 0o600))
	}
	return p
}

// environment has the project's own settings for a database, and no DATABASE_URL.
func (p project) environment(database *url.URL) []string {
	password, _ := database.User.Password()
	caches, _ := os.UserCacheDir() // without one, instep compiles the Postgres grammar each time
	return []string{
		"DB_ENGINE=" + database.Scheme,
		"DB_HOST=" + database.Hostname(),
		"DB_PORT=" + database.Port(),
		"DB_USER=" + database.User.Username(),
		"DB_PASSWORD=" + password,
		"DB_NAME=" + strings.TrimPrefix(database.Path, "/"),
		"PATH=" + os.Getenv("PATH"),
		"HOME=" + p.dir,
		"XDG_CACHE_HOME=" + caches,
		"LANG=C.UTF-8",
		"RAILS_ENV=production",
		"PYTHONHASHSEED=0", // Django goes through sets as it numbers its permissions
	}
}

// runPlainly runs the framework without instep.
func (p project) runPlainly(t *testing.T, database *url.URL, arguments string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), p.program, strings.Fields(arguments)...)
	cmd.Dir = p.dir
	cmd.Env = p.environment(database)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("the plain %q failed on %s: %v\n%s", arguments, database.Path, err, out)
	}
}

// pidFile gets the process id of exec's child.
const pidFile = "child.pid"

// startExec starts the framework through instep.
func (p project) startExec(t *testing.T, database *url.URL, arguments string, flags ...string) *process {
	t.Helper()
	child := []string{"sh", "-c", fmt.Sprintf(`echo $$ >%s && exec "$@"`, pidFile), "sh", p.program}
	args := slices.Concat([]string{"exec", database.String(), "--json"}, flags, []string{"--"}, child, strings.Fields(arguments))
	running, err := startProcess(t.Context(), p.dir, p.environment(database), args...)
	must(t, err)
	t.Cleanup(running.kill)
	return running
}
