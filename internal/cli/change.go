package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/config"
	"instep/internal/migrate"
)

// change is the checked arguments of plan or apply.
type change struct {
	input
	pipeline *config.Pipeline
	open     migrate.Opener
	opts     migrate.Options
}

func (a *app) readChange(cmd *cobra.Command, flags *changeFlags, args []string) (c change, err error) {
	c.opts, err = a.options(cmd, flags)
	if err != nil {
		return c, err
	}
	c.open, c.pipeline, err = a.opener(args[0])
	if err != nil {
		return c, err
	}
	if flags.baseline != "" && (len(args) != 2 || !isFolder(args[1])) {
		return c, usageError{errors.New("--baseline is for a folder of migrations")}
	}
	c.input, err = a.readInput(cmd.Context(), args[1:], flags.inline)
	if err != nil || c.folder == nil {
		return c, err
	}
	last := c.folder.Migrations[len(c.folder.Migrations)-1].Version
	baseline, ok := migrate.ParseVersion(strings.TrimLeft(flags.baseline, "Vv"))
	c.folder.Baseline = baseline
	switch {
	case c.opts.Again:
		err = usageError{errors.New("--again is for files: a migration in a folder runs once")}
	case flags.baseline != "" && !ok:
		err = usageError{fmt.Errorf("--baseline takes a version, such as 12 or 1.2, and not %q", flags.baseline)}
	case ok && baseline.Compare(last) > 0:
		err = usageError{fmt.Errorf("--baseline %s is past the last version in %s, which is %s", flags.baseline, args[1], last)}
	}
	return c, err
}

func (c change) preview(ctx context.Context) (*migrate.Plan, error) {
	db, err := c.open(ctx)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	if c.folder != nil {
		return migrate.PreviewFolder(ctx, db, *c.folder, c.opts)
	}
	return migrate.Preview(ctx, db, c.sources, c.opts)
}

// apply returns a sentence on what it has done.
func (c change) apply(ctx context.Context, o migrate.Observer) (string, error) {
	began := time.Now()
	var plan *migrate.Plan
	var ran []string
	var err error
	if c.folder != nil {
		plan, ran, err = migrate.ApplyFolder(ctx, c.open, *c.folder, c.opts, o)
	} else {
		plan, err = migrate.Apply(ctx, c.open, c.sources, c.opts, o)
	}
	if err != nil {
		return "", err
	} else if plan.Applied {
		return nothingToDo(plan), nil
	}
	what := count(plan.Statements(), "statement")
	if c.folder != nil {
		what = count(len(ran), "migration")
	}
	return fmt.Sprintf("applied %s in %s", what, time.Since(began).Round(10*time.Millisecond)), nil
}

func nothingToDo(plan *migrate.Plan) string {
	if plan.Migrations != nil {
		return "nothing to do: no migration in the folder is left to run"
	}
	return "nothing to do: this SQL has been applied, and its tables are as it left them (--again runs it anyway)"
}
