package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"instep/internal/config"
	"instep/internal/migrate"
)

type planReport struct {
	*migrate.Plan
	Copies []copyPlan `json:"copies,omitempty"`
}

func (a *app) planCommand() *cobra.Command {
	var flags changeFlags
	var failOn []string
	cmd := &cobra.Command{
		Use:   "plan TARGET [FILE...|DIR] [-e SQL]",
		Short: "Say what apply would do, and change nothing",
		Long: `Plan rehearses the SQL on empty copies of its tables. For each statement it gives
the method, the locks, the rows, the extra disk, and the data that is dropped.
It takes the same flags as apply, and exits 1 if apply would refuse.`,
		Example: `  instep plan mysql://root@db1/shop change.sql
  instep plan production -e 'ALTER TABLE users DROP COLUMN fax' --json`,
		Args: targetThen(-1),
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, name := range failOn {
				if hazards[name] == nil {
					return usageError{fmt.Errorf("--fail-on takes blocking, data-loss and non-atomic, and not %q", name)}
				}
			}
			c, err := a.readChange(cmd, &flags, args)
			if err != nil {
				return err
			}
			defer c.keep(a.stderr)
			plan, err := c.preview(cmd.Context())
			switch {
			case err != nil:
				return err
			case a.json:
				printJSON(a.stdout, planReport{plan, planCopies(c.pipeline, plan.Steps)})
			default:
				for _, note := range plan.Notes {
					fmt.Fprintln(a.stdout, note)
				}
				printPlan(a.stdout, plan, c.pipeline)
			}
			return a.failOn(failOn, plan.Steps)
		},
	}
	flags.register(cmd)
	cmd.Flags().String("listen", "", "ignored, so that plan takes the flags of apply")
	cmd.Flags().StringSliceVar(&failOn, "fail-on", nil, "exit 1 if the plan has one of these `hazards`: blocking, data-loss, non-atomic")
	return cmd
}

// hazards give the steps of a plan that have each.
var hazards = map[string]func([]migrate.Step) []migrate.Step{
	"blocking": func(steps []migrate.Step) []migrate.Step {
		return keep(steps, func(s migrate.Step) bool { return s.Blocking })
	},
	"data-loss": func(steps []migrate.Step) []migrate.Step {
		return keep(steps, func(s migrate.Step) bool { return len(s.Drops) > 0 })
	},
	"non-atomic": func(steps []migrate.Step) []migrate.Step {
		commits := keep(steps, func(s migrate.Step) bool { return s.Commits })
		return commits[min(1, len(commits)):]
	},
}

func keep(steps []migrate.Step, wanted func(migrate.Step) bool) []migrate.Step {
	return slices.DeleteFunc(slices.Clone(steps), func(s migrate.Step) bool { return !wanted(s) })
}

func (a *app) failOn(names []string, steps []migrate.Step) (err error) {
	for _, name := range names {
		for _, step := range hazards[name](steps) {
			fmt.Fprintf(a.stderr, "instep: %s: %s: %s\n", step.Origin, name, migrate.Abridge(step.SQL))
			err = errReported
		}
	}
	return err
}

func printPlan(w io.Writer, plan *migrate.Plan, p *config.Pipeline) {
	if plan.Applied {
		fmt.Fprintln(w, nothingToDo(plan))
		return
	}
	if plan.Done > 0 {
		fmt.Fprintf(w, "an earlier run has applied the first %s\n\n", count(plan.Done, "statement"))
	}
	spread := slices.ContainsFunc(plan.Steps, func(s migrate.Step) bool { return s.Server != "" })
	for i, step := range plan.Steps {
		if i > 0 {
			fmt.Fprintln(w)
		}
		field := func(name, value string) { fmt.Fprintf(w, "  %-11s %s\n", name, value) }
		fmt.Fprintf(w, "%s  %s\n", step.Origin, migrate.Abridge(step.SQL))
		if step.Server != "" {
			field("on", step.Server+", "+step.When)
		} else if spread {
			field("on", "the source")
		}
		method := string(step.Method)
		if step.Why != "" {
			method += ", because " + step.Why
		}
		field("method", method)
		field("locks", step.Locks)
		if step.Table != "" && step.Method != migrate.Undecided {
			field("rows", "about "+grouped(step.Rows)+" in "+step.Table)
			field("extra disk", disk(step.ExtraDisk))
		}
		if len(step.Drops) > 0 {
			field("DROPS", strings.Join(step.Drops, "; "))
		} else if step.Table != "" && step.Method != migrate.Undecided {
			field("drops", "no data")
		}
		for _, note := range step.Notes {
			field("note", note)
		}
	}
	printCopyPlans(w, planCopies(p, plan.Steps))
}
