package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"instep/internal/migrate"
)

const maxThreads = 64

// changeFlags are the flags that plan and apply share, so that one can be swapped for the other.
type changeFlags struct {
	migrate.Options
	inline   []string
	replicas []string
	maxLoad  []string
	baseline string
	yes      bool
}

func (f *changeFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.inline, "execute", "e", nil, "the `SQL` to run; repeatable")
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask for confirmation")
	flags.BoolVar(&f.Rebuild, "rebuild", false, "use a shadow table even where the server has a cheaper way")
	flags.BoolVar(&f.Hold, "hold", false, "get ready, then wait for instep cutover before changing each table")
	flags.BoolVar(&f.Again, "again", false, "run SQL that has run before, as a recurring job must")
	flags.StringVar(&f.baseline, "baseline", "", "record a folder's files up to this `version` as applied, without running them")
	flags.BoolVar(&f.Split, "split", false, "on Postgres, commit each statement of a file by itself")
	flags.BoolVar(&f.KeepOld, "keep-old", false, "keep the old table after the swap")
	flags.StringVar((*string)(&f.Capture), "capture", string(migrate.ByEither), "the `way` to learn of changed rows on MySQL and MariaDB: binlog, triggers, or auto")
	flags.StringVar(&f.Suffix, "suffix", "", "name the shadow table by adding `text` to the table's name")
	flags.IntVar(&f.Threads, "threads", 4, "how many chunks are copied at once")
	flags.IntVarP(&f.MaxChunkRows, "chunk-rows", "r", 0, "the most rows in a chunk (default: sized by time)")
	flags.BoolVar(&f.DeferIndexes, "defer-indexes", false, "build plain indexes after the copy: faster, but replicas lag meanwhile (default: true without --replica)")
	flags.StringArrayVar(&f.replicas, "replica", nil, "pause the copy while this `target` lags; repeatable")
	flags.DurationVar(&f.MaxLag, "max-lag", 2*time.Second, "how far a replica or a subscriber may lag")
	flags.StringSliceVar(&f.IgnoredSlots, "ignore-slot", nil, "on Postgres, take what reads this replication `slot` to need no schema change; repeatable")
	flags.StringSliceVar(&f.maxLoad, "max-load", nil, "pause the copy while a status variable is above a `limit`, as in Threads_running=50")
	registerLockFlags(flags, &f.Options)
}

func registerLockFlags(flags *pflag.FlagSet, opts *migrate.Options) {
	flags.DurationVar(&opts.LockTimeout, "lock-timeout", 200*time.Millisecond, "how long one attempt at a lock may hold up the application")
	flags.DurationVar(&opts.RetryFor, "retry-for", 10*time.Minute, "how long to keep trying for a lock")
}

func checkLockFlags(opts migrate.Options) error {
	if opts.LockTimeout < time.Millisecond || opts.RetryFor < 0 {
		return usageError{errors.New("--lock-timeout must be at least 1ms, and --retry-for cannot be negative")}
	}
	return nil
}

func (a *app) options(cmd *cobra.Command, f *changeFlags) (migrate.Options, error) {
	opts := f.Options
	switch {
	case opts.Threads < 1 || opts.Threads > maxThreads:
		return opts, usageError{fmt.Errorf("--threads must be from 1 to %d", maxThreads)}
	case opts.MaxChunkRows < 1 && cmd.Flags().Changed("chunk-rows"):
		return opts, usageError{errors.New("--chunk-rows (-r) must be at least 1")}
	case !slices.Contains([]migrate.Capture{migrate.ByEither, migrate.ByBinlog, migrate.ByTriggers}, opts.Capture):
		return opts, usageError{fmt.Errorf("--capture takes binlog, triggers or auto, and not %q", opts.Capture)}
	case opts.MaxLag < 0:
		return opts, usageError{errors.New("--max-lag cannot be negative")}
	}
	for _, replica := range f.replicas {
		_, target, err := a.opener(replica)
		if err != nil {
			return opts, fmt.Errorf("--replica: %w", err)
		}
		opts.Replicas = append(opts.Replicas, target.Source.Address)
	}
	if !cmd.Flags().Changed("defer-indexes") {
		opts.DeferIndexes = len(opts.Replicas) == 0
	}
	for _, text := range f.maxLoad {
		variable, value, named := strings.Cut(text, "=")
		if !named {
			variable, value = "Threads_running", text
		}
		limit, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
		if err != nil || limit < 0 {
			return opts, usageError{fmt.Errorf("--max-load %s: expected a status variable and a whole number, as in Threads_running=50", text)}
		}
		opts.MaxLoad = append(opts.MaxLoad, migrate.LoadLimit{Variable: strings.TrimSpace(variable), Max: limit})
	}
	return opts, checkLockFlags(opts)
}
