package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"instep/internal/replicate"
)

const defaultThreads = 4

// runFlags are shared by run and resync.
type runFlags struct {
	replicate.Options
	copies []string
}

func (f *runFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.copies, "copy", nil, "only the copy of this `name`; repeatable")
	flags.IntVar(&f.Threads, "threads", defaultThreads, "chunks that each copy loads at once")
	flags.IntVar(&f.ChunkRows, "chunk-rows", 200_000, "about how many rows a chunk has")
	flags.IntVar(&f.LoadRate, "load-rate", 0, "the most `rows` that each copy loads a second (default: no limit)")
	flags.DurationVar(&f.RetryFor, "retry-for", 30*time.Second, "how long a run that is to end waits for a server that is down")
}

// onPipeline reads the pipeline and calls work with options that report to the user.
func (a *app) onPipeline(path string, f *runFlags, work func(*pipeline, replicate.Options) error) error {
	switch {
	case f.Threads < 1 || f.Threads > maxThreads:
		return usageError{errors.New("--threads must be from 1 to 64")}
	case f.ChunkRows < 1 || f.LoadRate < 0 || f.RetryFor < 0:
		return usageError{errors.New("--chunk-rows must be above 0, and --load-rate and --retry-for not below")}
	}
	p, err := a.readPipeline(path, f.copies, f.Threads)
	if err != nil {
		return err
	}
	reporter := a.newRunReporter()
	defer reporter.close()
	f.Observe = reporter.observe
	return work(p, f.Options)
}

func (a *app) runCommand() *cobra.Command {
	var flags runFlags
	var listen string
	cmd := &cobra.Command{
		Use:   "run PIPELINE",
		Short: "Load each copy, then follow the source's changes",
		Long: "Run keeps every copy of the pipeline equal to the source, through any schema change.\n" +
			"It keeps nothing locally: stop or kill it, and run it again anywhere.",
		Example: "  instep run shop.yaml --listen 127.0.0.1:9187\n  instep run shop.yaml --until-caught-up",
		Args:    pipelineThen(),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.onPipeline(args[0], &flags, func(p *pipeline, options replicate.Options) error {
				stop, err := serveMetrics(cmd.Context(), listen, p.metrics(), p.problems)
				if err != nil {
					return err
				}
				defer stop()
				return p.each(func(_ int, c *pipelineCopy) error {
					err := c.Run(cmd.Context(), options)
					if err != nil && len(p.copies) > 1 && !options.UntilCaughtUp && !errors.Is(err, context.Canceled) {
						options.Observe(replicate.Event{Time: time.Now(), Phase: replicate.Failed, Copy: c.Name, Message: "stopped: " + err.Error()})
					}
					return err
				})
			})
		},
	}
	flags.register(cmd.Flags())
	cmd.Flags().BoolVar(&flags.UntilCaughtUp, "until-caught-up", false, "exit once every copy shows all that was committed before the start")
	cmd.Flags().BoolVar(&flags.AllowDrop, "allow-drop", false, "remove the copied tables that the source still has and tables no longer lists")
	registerListen(cmd, &listen)
	return cmd
}

func (a *app) resyncCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "resync PIPELINE TABLE",
		Short: "Load a table again, while readers keep the old rows",
		Long: "Resync returns once the table is shown anew. It leaves the load to a run that is\n" +
			"running, and otherwise does it itself. TABLE is a pattern, as in the pipeline's tables.",
		Example: "  instep resync shop.yaml public.orders --copy analytics\n  instep resync shop.yaml '*'",
		Args:    pipelineThen("table"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.onPipeline(args[0], &flags, func(p *pipeline, options replicate.Options) error {
				return p.each(func(_ int, c *pipelineCopy) error { return c.Resync(cmd.Context(), args[1], options) })
			})
		},
	}
	flags.register(cmd.Flags())
	return cmd
}
