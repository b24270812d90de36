package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"instep/internal/lake"
	"instep/internal/lake/edit"
	"instep/internal/schema"
)

type evolveReport struct {
	Table string `json:"table"`
	// Result is evolved, unchanged, mismatch or incompatible.
	Result  string      `json:"result"`
	Version int         `json:"version"`
	Schema  *lakeSchema `json:"schema,omitempty"`
	Rewrite string      `json:"rewrite,omitempty"`
	Error   string      `json:"error,omitempty"`
}

func (a *lakeApp) evolveCommand() *cobra.Command {
	var expect int
	var steps edit.Steps
	cmd := &cobra.Command{
		Use:   "evolve LAKE TABLE --expect VERSION",
		Short: "Make a table that no pipeline feeds, or change its schema",
		Long: "Evolve makes its changes in their order and in one commit, if the schema is at the version\n" +
			"that is expected. Version 0 is that of a table which does not exist.",
		Example: "  instep lake evolve ./lake app.events --expect 0 --add id=bigint --add kind=text --key id\n" +
			"  instep lake evolve ./lake app.events --expect 1 --rename kind=type --add 'n=int not null' --default n=1",
		Args: lakeThen(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, may := cmd.Context(), writing
			switch {
			case !cmd.Flags().Changed("expect") || expect < 0:
				return usageError{errors.New("--expect must give the schema's present version, or 0 for a new table\n  instep lake tables shows it")}
			case len(steps) == 0:
				return usageError{errors.New("no change was given; see instep lake evolve --help")}
			case expect == 0:
				may = making
			}
			return a.onLake(ctx, args[0], may, func(l *lake.Lake) error {
				name, err := tableName(ctx, l, args[1])
				if err != nil {
					return err
				}
				plan, err := l.CompareAndEvolve(ctx, name, expect, steps.Apply)
				if err != nil {
					return a.evolveFailed(name, expect, err)
				}
				a.printEvolved(name, expect, plan)
				return nil
			})
		},
	}
	cmd.Flags().IntVar(&expect, "expect", 0, "the `version` that the schema must be at")
	for _, kind := range edit.Kinds {
		cmd.Flags().Func(kind.Name, kind.Help, func(text string) error {
			step, err := kind.Parse(text)
			steps = append(steps, step)
			return err
		})
	}
	return cmd
}

func (a *lakeApp) printEvolved(name schema.Name, expect int, plan lake.Plan) {
	report := evolveReport{Table: name.String(), Result: "evolved", Version: plan.Schema.Version, Schema: new(schemaOf(plan.Schema)), Rewrite: plan.Rewrite}
	state := "now"
	if report.Version == expect {
		report.Result, state = "unchanged", "still"
	}
	if a.json {
		printJSON(a.stdout, report)
		return
	}
	fmt.Fprintf(a.stdout, "%s is %s at version %d: %s\n", name, state, report.Version, plan.Schema)
	if plan.Rewrite != "" {
		fmt.Fprintf(a.stdout, "its rows were written again, since %s\n", plan.Rewrite)
	}
}

func (a *lakeApp) evolveFailed(name schema.Name, expect int, err error) error {
	report, advice := evolveReport{Table: name.String(), Error: err.Error()}, ""
	if mismatch, ok := errors.AsType[lake.Mismatch](err); ok {
		report.Result = "mismatch"
		if mismatch.Current != nil {
			report.Version = mismatch.Current.Version
			report.Schema = new(schemaOf(mismatch.Current))
			advice = "; it has " + mismatch.Current.String()
		}
	} else if _, ok := errors.AsType[lake.Incompatible](err); ok {
		report.Result, report.Version = "incompatible", expect
	} else {
		return fmt.Errorf("cannot evolve %s: %w", name, err)
	}
	fmt.Fprintf(a.stderr, "instep: %s: %v\n  nothing was changed%s\n", name, err, advice)
	if a.json {
		printJSON(a.stdout, report)
	}
	return errReported
}
