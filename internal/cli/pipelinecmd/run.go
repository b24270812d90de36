package pipelinecmd

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"instep/internal/cli/command"
	"instep/internal/cli/metrics"
	"instep/internal/engine"
	"instep/internal/replicate"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/state"
)

// loadFlags are shared by run and resync.
type loadFlags struct {
	opts replicate.Options
	only []string
}

func (f *loadFlags) register(flags *pflag.FlagSet) {
	registerCopy(flags, &f.only)
	flags.IntVar(&f.opts.Threads, "threads", command.DefaultThreads, "chunks that each copy loads at once")
	flags.IntVar(&f.opts.ChunkRows, "chunk-rows", 200_000, "about how many rows a chunk has")
	flags.IntVar(&f.opts.LoadRate, "load-rate", 0, "the most `rows` that each copy loads a second (default: no limit)")
	flags.DurationVar(&f.opts.RetryFor, "retry-for", 30*time.Second, "how long a run that is to end waits for a server that is down")
}

// copies checks the flags, and returns the copies that they choose.
func (f *loadFlags) copies(env *command.Env, path string) ([]*replicate.Copy, error) {
	if err := command.CheckThreads(f.opts.Threads); err != nil {
		return nil, err
	}
	if f.opts.ChunkRows < 1 || f.opts.LoadRate < 0 || f.opts.RetryFor < 0 {
		return nil, command.Usagef("--chunk-rows must be above 0, and --load-rate and --retry-for not below")
	}
	return readCopies(env, path, f.only, f.opts.Threads)
}

type runCommand struct {
	env    *command.Env
	flags  loadFlags
	listen string
}

// Run returns instep run.
func Run(env *command.Env) *cobra.Command {
	c := &runCommand{env: env}
	cmd := &cobra.Command{
		Use:   "run PIPELINE",
		Short: "Load each copy, then follow the source's changes",
		Long: "Run keeps every copy of the pipeline equal to the source, through any schema change. " +
			"It keeps nothing locally: stop or kill it, and run it again anywhere.\n\n" +
			"It copies from " + env.Registry.SourceSchemes() + ", to " + env.Registry.SinkSchemes() + ".",
		Example: "  instep run shop.yaml --listen 127.0.0.1:9187\n  instep run shop.yaml --until-caught-up",
		Args:    pipelineThen(),
		RunE:    c.run,
	}
	flags := cmd.Flags()
	c.flags.register(flags)
	flags.BoolVar(&c.flags.opts.UntilCaughtUp, "until-caught-up", false, "exit once every copy shows all that was committed before the start")
	flags.BoolVar(&c.flags.opts.AllowDrop, "allow-drop", false,
		"remove the copied tables that the source still has and tables no longer lists")
	flags.BoolVar(&c.flags.opts.Standby, "standby", false, "wait while another process feeds a copy, and take over when it ends")
	metrics.RegisterListen(cmd, &c.listen)
	return cmd
}

func (c *runCommand) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	copies, err := c.flags.copies(c.env, args[0])
	if err != nil {
		return err
	}
	problems := func() []string { return metrics.Problems(copies) }
	stop, err := metrics.Serve(ctx, c.listen, metrics.OfRun(copies, c.env.Registry.Counters()), problems)
	if err != nil {
		return err
	}
	defer stop()
	opts := c.flags.opts
	reporter := newReporter(c.env, opts.UntilCaughtUp)
	opts.Observe = reporter.observe
	othersGoOn := len(copies) > 1 && !opts.UntilCaughtUp
	err = engine.EachCopy(copies, func(_ int, one *replicate.Copy) error {
		err := one.Run(ctx, opts)
		if err != nil && othersGoOn && !errors.Is(err, context.Canceled) {
			reporter.observe(progress.Event{Time: time.Now(), Phase: state.Failed, Copy: one.Name, Message: "stopped: " + err.Error()})
		}
		return err
	})
	reporter.close(err)
	return err
}

type resyncCommand struct {
	env   *command.Env
	flags loadFlags
}

// Resync returns instep resync.
func Resync(env *command.Env) *cobra.Command {
	c := &resyncCommand{env: env}
	cmd := &cobra.Command{
		Use:   "resync PIPELINE TABLE",
		Short: "Load a table again, while readers keep the old rows",
		Long: "Resync returns once the table is shown anew. It leaves the load to a run that is\n" +
			"running, and otherwise does it itself. TABLE is a pattern, as in the pipeline's tables.",
		Example: "  instep resync shop.yaml public.orders --copy analytics\n  instep resync shop.yaml '*'",
		Args:    pipelineThen("table"),
		RunE:    c.run,
	}
	c.flags.register(cmd.Flags())
	return cmd
}

func (c *resyncCommand) run(cmd *cobra.Command, args []string) error {
	copies, err := c.flags.copies(c.env, args[0])
	if err != nil {
		return err
	}
	opts := c.flags.opts
	reporter := newReporter(c.env, true)
	opts.Observe = reporter.observe
	err = engine.EachCopy(copies, func(_ int, one *replicate.Copy) error { return one.Resync(cmd.Context(), args[1], opts) })
	reporter.close(err)
	return err
}
