// Package statuscmd has the commands that look at a server or a pipeline and change nothing: status and check.
package statuscmd

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/config"
	"instep/internal/engine"
	"instep/internal/migrate"
)

type statusCommand struct {
	env    *command.Env
	limits limits
}

// Status returns instep status.
func Status(env *command.Env) *cobra.Command {
	c := &statusCommand{env: env}
	cmd := &cobra.Command{
		Use:   "status TARGET",
		Short: "Show unfinished applies, and the lag and state of a pipeline's copies",
		Long: `Status lists the unfinished applies in the target's database, or on the whole
server if the target names none. On ClickHouse it also lists the unfinished mutations.

For a pipeline it also shows each copy and table, whether or not run is running.`,
		Example: `  instep status mysql://root@db1/shop
  instep status production --json
  instep status shop.yaml --max-lag 1m --max-retained 10GB`,
		Args: command.TargetThen(0),
		RunE: c.run,
	}
	cmd.Flags().Func("max-lag", "exit 1 if a copy or one of its tables is further behind than this `duration`", func(text string) error {
		lag, err := time.ParseDuration(text)
		if err != nil {
			return errors.New("write a duration with its unit, as in 30s or 5m")
		}
		c.limits.lag = &lag
		return nil
	})
	cmd.Flags().Func("max-retained", "exit 1 if the source keeps more log than this `size` for a copy, as in 10GB", func(text string) error {
		size, err := render.ParseSize(text)
		c.limits.retained = &size
		return err
	})
	return cmd
}

func (c *statusCommand) run(cmd *cobra.Command, args []string) error {
	switch {
	case config.IsPipeline(args[0]):
		return c.ofPipeline(cmd.Context(), args[0])
	case c.limits != limits{}:
		return command.Usagef("--max-lag and --max-retained are for a pipeline")
	}
	return c.ofServer(cmd.Context(), args[0])
}

type serverReport struct {
	Applies []applyStatus `json:"applies"`
	// Mutations is nil for a server that has no such thing.
	Mutations []engine.Mutation `json:"mutations,omitzero"`
}

func (c *statusCommand) ofServer(ctx context.Context, target string) error {
	db, err := c.env.Connect(ctx, target)
	if err != nil {
		return err
	}
	defer db.Close()
	runs, err := migrate.Runs(ctx, db)
	if err != nil {
		return err
	}
	report := serverReport{Applies: appliesOf(runs)}
	if server, ok := db.(engine.MutationLister); ok {
		report.Mutations, err = server.Mutations(ctx)
		if err != nil {
			return err
		}
	}
	if c.env.JSON {
		c.env.Stdout.JSON(report)
		return nil
	}
	printApplies(c.env.Stdout, report.Applies)
	printMutations(c.env.Stdout, report.Mutations)
	return nil
}
