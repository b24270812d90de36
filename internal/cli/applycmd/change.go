package applycmd

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/engine"
	"instep/internal/migrate"
	"instep/internal/words"
)

// change is the checked arguments of plan or apply.
type change struct {
	sql      input
	pipeline *engine.Pipeline
	open     migrate.Opener
	opts     migrate.Options
}

func readChange(env *command.Env, cmd *cobra.Command, flags *changeFlags, args []string) (c change, err error) {
	c.opts, err = flags.options(env, cmd.Flags())
	if err != nil {
		return c, err
	}
	c.pipeline, c.open, err = env.Target(args[0])
	if err != nil {
		return c, err
	}
	files := args[1:]
	if flags.baseline != "" && (len(files) != 1 || !isFolder(files[0])) {
		return c, command.Usagef("--baseline is for a folder of migrations")
	}
	c.sql, err = readInput(cmd.Context(), env, files, flags.inline)
	switch {
	case err != nil || c.sql.folder == nil:
		return c, err
	case c.opts.Again:
		return c, command.Usagef("--again is for files: a migration in a folder runs once")
	case flags.baseline != "":
		c.sql.folder.Baseline, err = parseBaseline(flags.baseline, files[0], c.sql.folder.Migrations)
	}
	return c, err
}

func parseBaseline(text, dir string, migrations []migrate.Migration) (migrate.Version, error) {
	baseline, ok := migrate.ParseVersion(strings.TrimLeft(text, "Vv"))
	if !ok {
		return "", command.Usagef("--baseline takes a version, such as 12 or 1.2, and not %q", text)
	}
	if last := migrations[len(migrations)-1].Version; baseline.Compare(last) > 0 {
		return "", command.Usagef("--baseline %s is past the last version in %s, which is %s", text, dir, last)
	}
	return baseline, nil
}

func (c change) preview(ctx context.Context) (*migrate.Plan, error) {
	db, err := c.open(ctx)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	if c.sql.folder != nil {
		return migrate.PreviewFolder(ctx, db, *c.sql.folder, c.opts)
	}
	return migrate.Preview(ctx, db, c.sql.sources, c.opts)
}

// apply returns a sentence on what it has done.
func (c change) apply(ctx context.Context, o migrate.Observer) (string, error) {
	began := time.Now()
	var plan *migrate.Plan
	var ran []string
	var err error
	if c.sql.folder != nil {
		plan, ran, err = migrate.ApplyFolder(ctx, c.open, *c.sql.folder, c.opts, o)
	} else {
		plan, err = migrate.Apply(ctx, c.open, c.sql.sources, c.opts, o)
	}
	if err != nil {
		return "", err
	}
	if plan.Applied {
		return nothingToDo(plan), nil
	}
	n := plan.Statements()
	noun := "statement"
	if c.sql.folder != nil {
		n = len(ran)
		noun = "migration"
	}
	// JSON has this sentence too, so its number is in plain digits.
	return fmt.Sprintf("applied %d %s in %s", n, words.Plural(n, noun), render.Duration(time.Since(began))), nil
}

func nothingToDo(plan *migrate.Plan) string {
	if plan.Migrations != nil {
		return "nothing to do: no migration in the folder is left to run"
	}
	return "nothing to do: this SQL has been applied, and its tables are as it left them (--again runs it anyway)"
}
