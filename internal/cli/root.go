// Package cli is instep's command line: its flags, its output and its exit status.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"instep/internal/clickhouse/backup"
	"instep/internal/migrate"
	"instep/internal/replicate"
)

// Exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// version is set by the linker in a release build.
var version string

// app holds what every command shares.
type app struct {
	stdin          *os.File
	stdout, stderr *output

	connections string
	verbose     bool
	json        bool
	// running is set once the arguments have been accepted. Any error before that is one of usage.
	running bool
}

// usageError is a mistake in the arguments, or in a file that they name.
type usageError struct{ error }

// errReported ends a command whose output has already said what is wrong.
var errReported = errors.New("reported")

// Main runs a command line and returns the exit status.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once

	a := &app{stdin: os.Stdin, stdout: newOutput(os.Stdout, args), stderr: newOutput(os.Stderr, args)}
	root := a.rootCommand()
	root.SetArgs(withLongFlags(args))
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errReported):
		return exitFailed
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		err = errors.New("interrupted")
	}
	fmt.Fprintln(a.stderr, "instep: "+err.Error())
	if a.json {
		printJSON(a.stdout, failure{Time: time.Now(), Phase: migrate.Failed, Error: err.Error()})
	}
	if !a.running {
		fmt.Fprintf(a.stderr, "  see %s --help\n", cmd.CommandPath())
		return exitUsage
	}
	if _, ok := errors.AsType[usageError](err); ok {
		return exitUsage
	}
	return exitFailed
}

type failure struct {
	Time  time.Time     `json:"time"`
	Phase migrate.Phase `json:"phase"`
	Error string        `json:"error"`
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "instep",
		Short: "Change the schema of a live database without downtime, and keep its copies right",
		Long: `instep changes the schema of a live MySQL, MariaDB or Postgres database without
downtime, and keeps copies in ClickHouse, Postgres and an Iceberg lake right through
any schema change. Both resume wherever they were stopped.

A TARGET is a URL (mysql://, postgres:// or clickhouse://user:password@host/database), a Go
MySQL DSN (user:password@(host)/database), libpq's "host=HOST dbname=DATABASE", a name in
the connections file, or a PIPELINE.
A PIPELINE is a YAML file that names a source and its copies.

Exit status: 0 done; 1 failed, refused or interrupted; 2 wrong usage or config.`,
		Example: `  instep check mysql://root@db1/shop
  instep plan  mysql://root@db1/shop -e 'ALTER TABLE orders MODIFY total DECIMAL(12,2)'
  instep apply mysql://root@db1/shop change.sql
  instep run   shop.yaml`,
		Version:          versionText(),
		SilenceUsage:     true,
		SilenceErrors:    true,
		PersistentPreRun: func(*cobra.Command, []string) { a.running = true },
		// Cobra's own message would quote the argument, which may be an address with a password.
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 0:
				return errors.New("a command is needed")
			case strings.ContainsAny(args[0], ":@/="):
				return errors.New("a command must come before the target, as in: instep apply TARGET")
			case len(cmd.SuggestionsFor(args[0])) > 0:
				return fmt.Errorf("unknown command %q; did you mean %s?", args[0], cmd.SuggestionsFor(args[0])[0])
			}
			return fmt.Errorf("unknown command %q", args[0])
		},
		Run:                        func(*cobra.Command, []string) {},
		SuggestionsMinimumDistance: 2,
	}
	root.SetFlagErrorFunc(withoutValue)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.StringVarP(&a.connections, "connections", "c", "", "the `file` that holds named targets (default: instep/connections.yaml in your config folder)")
	flags.BoolVarP(&a.verbose, "verbose", "v", false, "log every query")
	flags.BoolVar(&a.json, "json", false, "print JSON")
	root.AddCommand(a.planCommand(), a.applyCommand(), a.statusCommand(), a.checkCommand())
	root.AddCommand(a.steerCommands()...)
	root.AddCommand(a.runCommand(), a.verifyCommand(), a.resyncCommand(), a.detachCommand())
	root.AddCommand(a.lakeCommand(), a.backupCommand())
	return root
}

// withoutValue keeps what follows an unknown letter out of its message, since mysql takes a password as -pSECRET.
func withoutValue(_ *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() != "" {
		return fmt.Errorf("unknown flag: -%s", unknown.GetSpecifiedName())
	}
	return err
}

func versionText() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}

// withLongFlags accepts the two long flags that users of smg-live-alter write with one dash.
func withLongFlags(args []string) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		if name, _, _ := strings.Cut(arg, "="); name == "-suffix" || name == "-help" {
			args[i] = "-" + arg
		}
	}
	return args
}

// document lists what can be printed as JSON. Its fields are part of the interface.
type document interface {
	migrate.Event | planReport | failure | statusReport | checkReport | steerReport |
		replicate.Event | pipelineReport | verifyReport | detachReport |
		createReport | restoreReport | backupList | backupVerifyReport | backup.Removal |
		lakeDocument
}

func printJSON[T document](w io.Writer, value T) {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // there is nowhere left to report a closed output
}
