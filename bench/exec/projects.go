package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// framework says how to write a project, and how to have Python migrate it.
type framework struct {
	name      string
	arguments []string
	// files are those that every project has.
	files map[string]string
	// migration returns the nth file, counted from 0, for one operation.
	migration func(n int, operation string) (path, text string)
	// operations are four for each table: make it, add a column, index that, and add a foreign key to the first table.
	// In them {n} stands for the table's number.
	operations [4]string
}

// columnsAfter counts the columns that a history of that length leaves.
func columnsAfter(migrations int) (columns int) {
	added := [4]int{2, 1, 0, 1}
	for n := range migrations {
		columns += added[n%len(added)]
	}
	return columns
}

var django = framework{
	name:      "Django",
	arguments: []string{"-m", "django", "migrate", "--settings=settings"},
	files: map[string]string{
		"settings.py": `import dj_database_url
INSTALLED_APPS = ["app"]
DATABASES = {"default": dj_database_url.config()}
`,
		"app/__init__.py":            "",
		"app/migrations/__init__.py": "",
	},
	migration: func(n int, operation string) (path, text string) {
		dependency := ""
		if n > 0 {
			dependency = fmt.Sprintf(`("app", "m%d")`, n-1)
		}
		return fmt.Sprintf("app/migrations/m%d.py", n), fmt.Sprintf(`from django.db import migrations, models
class Migration(migrations.Migration):
    dependencies = [%s]
    operations = [%s]
`, dependency, operation)
	},
	operations: [4]string{
		`migrations.CreateModel("T{n}", [("id", models.BigAutoField(primary_key=True)), ("name", models.CharField(max_length=100))])`,
		`migrations.AddField("T{n}", "amount", models.IntegerField(default=0))`,
		`migrations.AddIndex("T{n}", models.Index(fields=["amount"], name="t{n}_amount"))`,
		`migrations.AddField("T{n}", "owner", models.ForeignKey("app.T0", models.CASCADE, null=True))`,
	},
}

var alembic = framework{
	name:      "Alembic",
	arguments: []string{"-m", "alembic", "upgrade", "head"},
	files: map[string]string{
		"alembic.ini": "[alembic]\nscript_location = %(here)s\n",
		"env.py": `import os
import sqlalchemy
from alembic import context
url = os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:", 1)
with sqlalchemy.create_engine(url).connect() as connection:
    context.configure(connection=connection, transaction_per_migration=True)
    with context.begin_transaction():
        context.run_migrations()
`,
	},
	migration: func(n int, operation string) (path, text string) {
		previous := "None"
		if n > 0 {
			previous = fmt.Sprintf(`"m%d"`, n-1)
		}
		return fmt.Sprintf("versions/m%d.py", n), fmt.Sprintf(`import sqlalchemy as sa
from alembic import op
revision = "m%d"
down_revision = %s
def upgrade():
    %s
`, n, previous, operation)
	},
	operations: [4]string{
		`op.create_table("app_t{n}", sa.Column("id", sa.BigInteger, primary_key=True), sa.Column("name", sa.String(100), nullable=False))`,
		`op.add_column("app_t{n}", sa.Column("amount", sa.Integer, nullable=False, server_default="0"))`,
		`op.create_index("t{n}_amount", "app_t{n}", ["amount"])`,
		`op.add_column("app_t{n}", sa.Column("owner_id", sa.BigInteger, sa.ForeignKey("app_t0.id")))`,
	},
}

// history returns one operation for each migration.
func (f framework) history(migrations int) (operations []string) {
	for n := range migrations {
		table := strconv.Itoa(n / len(f.operations))
		operations = append(operations, strings.ReplaceAll(f.operations[n%len(f.operations)], "{n}", table))
	}
	return operations
}

// write makes a project in a new folder, with a migration for each operation.
func (f framework) write(parent string, operations []string) (dir string, err error) {
	dir, err = os.MkdirTemp(parent, "project-")
	if err != nil {
		return "", err
	}
	files := maps.Clone(f.files)
	for n, operation := range operations {
		path, text := f.migration(n, operation)
		files[path] = text
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return "", err
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	return dir, nil
}
