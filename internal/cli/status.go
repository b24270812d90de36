package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	chalter "instep/internal/clickhouse/alter"
	"instep/internal/config"
	"instep/internal/migrate"
)

type statusReport struct {
	Applies []applyStatus `json:"applies"`
	// Mutations are ClickHouse's unfinished ones, whoever began them.
	Mutations []chalter.Mutation `json:"mutations,omitzero"`
}

type applyStatus struct {
	State      string   `json:"state"` // running, interrupted or stopped
	Tables     []string `json:"tables"`
	Holder     string   `json:"holder"`
	Statements int      `json:"statements"`
	Done       int      `json:"statements_done"`
	Held       bool     `json:"held"`
	Paused     bool     `json:"paused"`
	Failure    string   `json:"failure,omitempty"`
	migrate.Progress

	subject string
}

func (a *app) statusCommand() *cobra.Command {
	var limits statusLimits
	cmd := &cobra.Command{
		Use:   "status TARGET",
		Short: "Show unfinished applies, and the lag and state of a pipeline's copies",
		Long: "Status lists the unfinished applies in the target's database, or on the whole\nserver if the target names none. On ClickHouse it also lists the unfinished mutations.\n\n" +
			"For a pipeline it also shows each copy and table, whether or not run is running.",
		Example: "  instep status mysql://root@db1/shop\n  instep status production --json\n  instep status shop.yaml --max-lag 1m --max-retained 10GB",
		Args:    targetThen(0),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case config.IsPipeline(args[0]):
				return a.pipelineStatus(cmd, args[0], limits)
			case cmd.Flags().Changed("max-lag") || cmd.Flags().Changed("max-retained"):
				return usageError{errors.New("--max-lag and --max-retained are for a pipeline")}
			}
			return a.onTarget(a.applyStatus)(cmd, args)
		},
	}
	cmd.Flags().DurationVar(&limits.lag, "max-lag", 0, "exit 1 if a copy or one of its tables is further behind than this")
	cmd.Flags().Var(&limits.retained, "max-retained", "exit 1 if the source keeps more log than this for a copy, as in 10GB")
	return cmd
}

func (a *app) applyStatus(ctx context.Context, db migrate.Database, _ []string) error {
	runs, err := migrate.Runs(ctx, db)
	if err != nil {
		return err
	}
	report := reportOf(runs)
	if server, ok := db.(*chalter.Database); ok {
		report.Mutations, err = server.Mutations(ctx)
		if err != nil {
			return err
		}
	}
	if a.json {
		printJSON(a.stdout, report)
	} else {
		printStatus(a.stdout, report)
	}
	return nil
}

func reportOf(runs []*migrate.Run) statusReport {
	report := statusReport{Applies: []applyStatus{}}
	for _, run := range runs {
		report.Applies = append(report.Applies, statusOf(run))
	}
	return report
}

const interrupted = "interrupted"

func statusOf(run *migrate.Run) applyStatus {
	s := applyStatus{
		State: string(run.Status), Tables: append([]string{}, run.Tables...), Holder: run.Holder, Statements: run.Statements, Done: run.Done,
		Held: run.Controls.Hold == migrate.Held, Paused: run.Controls.Paused, Failure: run.Failure, Progress: run.Progress, subject: run.Subject(),
	}
	switch {
	case run.Status == migrate.Stopped:
		s.Phase = migrate.Failed
	case !run.Alive:
		s.State = interrupted
		s.Rate = 0
		s.ETA = 0
		s.Throttled = ""
	}
	return s
}

func printStatus(w io.Writer, report statusReport) {
	if len(report.Applies) == 0 {
		fmt.Fprintln(w, "no apply is in progress")
	}
	for _, s := range report.Applies {
		fmt.Fprintf(w, "%s: %s at statement %d of %d (%s)\n", s.subject, s.State, min(s.Done+1, s.Statements), s.Statements, s.Holder)
		line := func(when bool, text string) {
			if when {
				fmt.Fprintln(w, "  "+text)
			}
		}
		line(s.Failure != "", s.Failure)
		line(s.Failure == "", activity(s.Progress))
		line(s.Throttled != "", "waiting: "+s.Throttled)
		line(s.Paused && s.Throttled == "", "paused until instep resume")
		line(s.Held && s.Phase != migrate.Holding, "it will wait for instep cutover")
		line(s.State == interrupted, "run the same command again to resume, or instep abort to give up")
	}
	for _, m := range report.Mutations {
		fmt.Fprintf(w, "%s: mutation %s, %s\n  %s of %s rows, %s left\n", m.Table, m.ID, migrate.Abridge(m.Command), grouped(m.Rows), grouped(m.Total), count(int(m.PartsLeft), "part"))
		if m.Failure != "" {
			fmt.Fprintf(w, "  stuck: %s\n  mend the cause, or end it with: %s\n", m.Failure, m.Kill())
		}
	}
}
