package applycmd

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/engine"
	"instep/internal/migrate"
	"instep/internal/migrate/history"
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
	if len(files) == 1 && len(flags.inline) == 0 && isFolder(files[0]) {
		if c.opts.Again {
			return c, command.Usagef("--again is for files: a migration in a folder runs once")
		}
		c.sql.folder, err = flags.folder.read(files[0])
		return c, err
	}
	if err := flags.folder.checkUnused(); err != nil {
		return c, err
	}
	c.sql, err = readInput(cmd.Context(), env, files, flags.inline)
	return c, err
}

func (c change) preview(ctx context.Context) (*migrate.Plan, error) {
	db, err := c.open(ctx)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	if c.sql.folder != nil {
		return history.Preview(ctx, db, *c.sql.folder, c.opts)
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
		plan, ran, err = history.Apply(ctx, c.open, *c.sql.folder, c.opts, o)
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
