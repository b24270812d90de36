package applycmd

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/engine"
	"instep/internal/migrate"
)

type planReport struct {
	*migrate.Plan                   // flattened in JSON
	Copies        []engine.CopyPlan `json:"copies,omitempty"`
}

type planCommand struct {
	env    *command.Env
	flags  changeFlags
	failOn []string
}

// Plan returns instep plan.
func Plan(env *command.Env) *cobra.Command {
	c := &planCommand{env: env}
	cmd := &cobra.Command{
		Use:   "plan TARGET [FILE...|DIR] [-e SQL]",
		Short: "Say what apply would do, and change nothing",
		Long: `Plan rehearses the SQL on empty copies of its tables. For each statement it gives
the method, the locks, the rows, the extra disk, and the data that is dropped.
It takes the same flags as apply, and exits 1 if apply would refuse.`,
		Example: `  instep plan mysql://root@db1/shop change.sql
  instep plan production -e 'ALTER TABLE users DROP COLUMN fax' --json`,
		Args: command.TargetThen(-1),
		RunE: c.run,
	}
	c.flags.register(cmd.Flags())
	cmd.Flags().String("listen", "", "ignored, so that plan takes the flags of apply")
	cmd.Flags().StringSliceVar(&c.failOn, "fail-on", nil, "exit 1 if the plan has one of these `hazards`: blocking, data-loss, non-atomic")
	return cmd
}

func (c *planCommand) run(cmd *cobra.Command, args []string) error {
	for _, name := range c.failOn {
		if hazards[name] == nil {
			return command.Usagef("--fail-on takes blocking, data-loss and non-atomic, and not %q", name)
		}
	}
	change, err := readChange(c.env, cmd, &c.flags, args)
	if err != nil {
		return err
	}
	defer change.sql.keep(c.env.Stderr)
	plan, err := change.preview(cmd.Context())
	if err != nil {
		return err
	}
	copies := change.pipeline.Predict(plan.Steps)
	if c.env.JSON {
		c.env.Stdout.JSON(planReport{plan, copies})
	} else {
		for _, note := range plan.Notes {
			fmt.Fprintln(c.env.Stdout, note)
		}
		printPlan(c.env.Stdout, plan, copies)
	}
	return c.reportHazards(plan.Steps)
}

func (c *planCommand) reportHazards(steps []migrate.Step) error {
	ok := true
	for _, name := range c.failOn {
		for _, step := range hazards[name](steps) {
			fmt.Fprintf(c.env.Stderr, "instep: %s: %s: %s\n", step.Origin, name, migrate.Abridge(step.SQL))
			ok = false
		}
	}
	return command.Outcome(ok)
}

// hazards give the steps of a plan that have each.
var hazards = map[string]func([]migrate.Step) []migrate.Step{
	"blocking": func(steps []migrate.Step) []migrate.Step {
		return stepsThat(steps, func(s migrate.Step) bool { return s.Blocking })
	},
	"data-loss": func(steps []migrate.Step) []migrate.Step {
		return stepsThat(steps, func(s migrate.Step) bool { return len(s.Drops) > 0 })
	},
	"non-atomic": func(steps []migrate.Step) []migrate.Step {
		commits := stepsThat(steps, func(s migrate.Step) bool { return s.Commits })
		if len(commits) > 0 && commits[0].Method == migrate.Batched { // it is several commits by itself
			return commits
		}
		return commits[min(1, len(commits)):]
	},
}

func stepsThat(steps []migrate.Step, wanted func(migrate.Step) bool) []migrate.Step {
	return slices.DeleteFunc(slices.Clone(steps), func(s migrate.Step) bool { return !wanted(s) })
}
