package applycmd

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"instep/internal/cli/command"
	"instep/internal/migrate"
)

// changeFlags are the flags that plan and apply share, so that one can be swapped for the other.
type changeFlags struct {
	opts     migrate.Options
	inline   []string
	replicas []string
	maxLoad  []string
	folder   folderFlags
	yes      bool
}

func (f *changeFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&f.inline, "execute", "e", nil, "the `SQL` to run; repeatable")
	flags.BoolVar(&f.opts.Again, "again", false, "run SQL that has run before, as a recurring job must")
	f.folder.register(flags)
	flags.BoolVar(&f.opts.Split, "split", false, "on Postgres, commit each statement of a file by itself, which gives up its atomicity")
	f.registerMethods(flags)
}

// registerMethods adds the flags that say how a change is made, which exec has too.
func (f *changeFlags) registerMethods(flags *pflag.FlagSet) {
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask for confirmation")
	flags.BoolVar(&f.opts.Rebuild, "rebuild", false, "use a shadow table even where the server has a cheaper way")
	flags.BoolVar(&f.opts.Hold, "hold", false, "get ready, then wait for instep cutover before changing each table")
	flags.BoolVar(&f.opts.AllowBlocking, "allow-blocking", false, "run as written what cannot be online, though the application must wait for it")
	flags.BoolVar(&f.opts.Batch, "batch", false, "run an UPDATE or a DELETE of a large table in chunks, each committed by itself")
	flags.BoolVar(&f.opts.KeepOld, "keep-old", false, "keep the old table after the swap")
	flags.StringVar((*string)(&f.opts.Capture), "capture", string(migrate.ByEither),
		"the `way` to learn of changed rows on MySQL and MariaDB: binlog, triggers, or auto")
	flags.StringVar(&f.opts.Suffix, "suffix", "", "name the shadow table by adding `text` to the table's name")
	flags.IntVar(&f.opts.Threads, "threads", command.DefaultThreads, "how many chunks are copied at once")
	flags.IntVarP(&f.opts.MaxChunkRows, "chunk-rows", "r", 0, "the most rows in a chunk (default: sized by time)")
	flags.BoolVar(&f.opts.DeferIndexes, "defer-indexes", false,
		"build plain indexes after the copy: faster, but replicas lag meanwhile (default: true without --replica)")
	flags.StringArrayVar(&f.replicas, "replica", nil, "pause the copy while this `target` lags; repeatable")
	flags.DurationVar(&f.opts.MaxLag, "max-lag", 2*time.Second, "how far a replica or a subscriber may lag")
	flags.StringSliceVar(&f.opts.IgnoredSlots, "ignore-slot", nil,
		"on Postgres, take what reads this replication `slot` to need no schema change; repeatable")
	flags.StringSliceVar(&f.maxLoad, "max-load", nil,
		"pause the copy while a status variable is above a `limit`, as in Threads_running=50")
	registerLockFlags(flags, &f.opts)
}

func registerLockFlags(flags *pflag.FlagSet, opts *migrate.Options) {
	flags.DurationVar(&opts.LockTimeout, "lock-timeout", 200*time.Millisecond,
		"how long one attempt at a lock may hold up the application")
	flags.DurationVar(&opts.RetryFor, "retry-for", 10*time.Minute, "how long to keep trying for a lock")
}

func checkLockFlags(opts migrate.Options) error {
	if opts.LockTimeout < time.Millisecond || opts.RetryFor < 0 {
		return command.Usagef("--lock-timeout must be at least 1ms, and --retry-for cannot be negative")
	}
	return nil
}

// options checks the flags, and resolves the replicas.
func (f *changeFlags) options(env *command.Env, flags *pflag.FlagSet) (migrate.Options, error) {
	opts := f.opts
	if err := command.CheckThreads(opts.Threads); err != nil {
		return opts, err
	}
	switch {
	case opts.MaxChunkRows < 1 && flags.Changed("chunk-rows"):
		return opts, command.Usagef("--chunk-rows (-r) must be at least 1")
	case !slices.Contains([]migrate.Capture{migrate.ByEither, migrate.ByBinlog, migrate.ByTriggers}, opts.Capture):
		return opts, command.Usagef("--capture takes binlog, triggers or auto, and not %q", opts.Capture)
	case opts.MaxLag < 0:
		return opts, command.Usagef("--max-lag cannot be negative")
	}
	for _, replica := range f.replicas {
		target, _, err := env.Target(replica)
		if err != nil {
			return opts, fmt.Errorf("--replica: %w", err)
		}
		opts.Replicas = append(opts.Replicas, target.File.Source.Address)
	}
	if !flags.Changed("defer-indexes") {
		opts.DeferIndexes = len(opts.Replicas) == 0
	}
	for _, text := range f.maxLoad {
		limit, err := parseLoadLimit(text)
		if err != nil {
			return opts, err
		}
		opts.MaxLoad = append(opts.MaxLoad, limit)
	}
	return opts, checkLockFlags(opts)
}

func parseLoadLimit(text string) (migrate.LoadLimit, error) {
	variable, value, named := strings.Cut(text, "=")
	if !named {
		variable = "Threads_running"
		value = text
	}
	limit, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
	if err != nil || limit < 0 {
		return migrate.LoadLimit{}, command.Usagef("--max-load %s: expected a status variable and a whole number, as in Threads_running=50", text)
	}
	return migrate.LoadLimit{Variable: strings.TrimSpace(variable), Max: limit}, nil
}
