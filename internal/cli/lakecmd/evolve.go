package lakecmd

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/lake"
	"instep/internal/lake/edit"
	"instep/internal/lake/evolution"
	"instep/internal/schema"
)

type evolveReport struct {
	Table string `json:"table"`
	// Result is evolved, unchanged, mismatch or incompatible.
	Result  string        `json:"result"`
	Version int           `json:"version"`
	Schema  *schemaReport `json:"schema,omitempty"`
	Rewrite string        `json:"rewrite,omitempty"`
	Error   string        `json:"error,omitempty"`
}

type evolveCommand struct {
	env    *command.Env
	lakes  *opener
	expect int
	steps  edit.Steps
}

func newEvolve(env *command.Env, lakes *opener) *cobra.Command {
	c := &evolveCommand{env: env, lakes: lakes}
	cmd := &cobra.Command{
		Use:   "evolve LAKE TABLE --expect VERSION",
		Short: "Make a table that no pipeline feeds, or change its schema",
		Long: "Evolve makes its changes in their order and in one commit, if the schema is at the version\n" +
			"that is expected. Version 0 is that of a table which does not exist.",
		Example: "  instep lake evolve ./lake app.events --expect 0 --add id=bigint --add kind=text --key id\n" +
			"  instep lake evolve ./lake app.events --expect 1 --rename kind=type --add 'n=int not null' --default n=1",
		Args: lakeThen(1, 1),
		RunE: c.run,
	}
	cmd.Flags().IntVar(&c.expect, "expect", 0, "the `version` that the schema must be at")
	for _, kind := range edit.Kinds {
		cmd.Flags().Func(kind.Name, kind.Help, func(text string) error {
			step, err := kind.Parse(text)
			c.steps = append(c.steps, step)
			return err
		})
	}
	return cmd
}

func (c *evolveCommand) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	may := writing
	switch {
	case !cmd.Flags().Changed("expect") || c.expect < 0:
		return command.Usagef("--expect must give the schema's present version, or 0 for a new table\n  instep lake tables shows it")
	case len(c.steps) == 0:
		return command.Usagef("no change was given; see instep lake evolve --help")
	case c.expect == 0:
		may = making
	}
	l, err := c.lakes.open(ctx, args[0], may)
	if err != nil {
		return err
	}
	defer l.Close()
	name, err := tableName(ctx, l, args[1])
	if err != nil {
		return err
	}
	plan, err := l.CompareAndEvolve(ctx, name, c.expect, c.steps.Apply)
	if err != nil {
		return c.refused(name, err)
	}
	c.printEvolved(name, plan)
	return nil
}

func (c *evolveCommand) printEvolved(name schema.Name, plan evolution.Plan) {
	report := evolveReport{
		Table:   name.String(),
		Result:  "evolved",
		Version: plan.Schema.Version,
		Schema:  new(schemaOf(plan.Schema)),
		Rewrite: plan.Rewrite,
	}
	state := "now"
	if report.Version == c.expect {
		report.Result = "unchanged"
		state = "still"
	}
	if c.env.JSON {
		c.env.Stdout.JSON(report)
		return
	}
	c.env.Stdout.Item("", fmt.Sprintf("%s is %s at version %d: %s", name, state, report.Version, plan.Schema))
	if plan.Rewrite != "" {
		c.env.Stdout.Item("", "its rows were written again, since "+plan.Rewrite)
	}
}

// refused reports a mismatch or an incompatible change with a document of its own, and returns any other error.
func (c *evolveCommand) refused(name schema.Name, err error) error {
	report := evolveReport{Table: name.String(), Error: err.Error()}
	advice := ""
	mismatch, isMismatch := errors.AsType[lake.Mismatch](err)
	_, isIncompatible := errors.AsType[evolution.Incompatible](err)
	switch {
	case isMismatch:
		report.Result = "mismatch"
		if mismatch.Current != nil {
			report.Version = mismatch.Current.Version
			report.Schema = new(schemaOf(mismatch.Current))
			advice = "; it has " + mismatch.Current.String()
		}
	case isIncompatible:
		report.Result = "incompatible"
		report.Version = c.expect
	default:
		return fmt.Errorf("cannot evolve %s: %w", name, err)
	}
	fmt.Fprintf(c.env.Stderr, "instep: %s: %v\n  nothing was changed%s\n", name, err, advice)
	if c.env.JSON {
		c.env.Stdout.JSON(report)
	}
	return command.ErrReported
}
