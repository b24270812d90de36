// Package cli is instep's command line. It puts the commands together, prints their help, and turns
// their errors into an exit status. The commands themselves are in the packages below it, by job.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/engine"
	"instep/internal/migrate"
)

// Exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// Main runs a command line and returns the exit status.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once

	env := &command.Env{
		Stdin:    os.Stdin,
		Stdout:   render.NewOutput(os.Stdout, args),
		Stderr:   render.NewOutput(os.Stderr, args),
		Registry: engine.Builtin,
	}
	return run(ctx, env, args)
}

type failure struct {
	Time  time.Time     `json:"time"`
	Phase migrate.Phase `json:"phase"`
	Error string        `json:"error"`
}

func run(ctx context.Context, env *command.Env, args []string) int {
	root := rootCommand(env)
	root.SetArgs(withLongFlags(args))
	accepted := false // any error before the arguments have been accepted is one of usage
	root.PersistentPreRun = func(*cobra.Command, []string) { accepted = true }
	cmd, err := root.ExecuteContextC(ctx)
	failed := exitFailed
	if exit, ok := errors.AsType[command.Exit](err); ok {
		failed = exit.Status
		err = cmp.Or(exit.Cause, command.ErrReported)
	}
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, command.ErrReported):
		return failed
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		err = errors.New("interrupted")
	}
	env.Stderr.Error(err)
	if env.JSON {
		env.Stdout.JSON(failure{Time: time.Now(), Phase: migrate.Failed, Error: err.Error()})
	}
	if !accepted {
		fmt.Fprintf(env.Stderr, "  see %s --help\n", cmd.CommandPath())
		return exitUsage
	}
	if command.IsUsage(err) {
		return exitUsage
	}
	return failed
}

// withLongFlags accepts the two long flags that users of smg-live-alter write with one dash.
func withLongFlags(args []string) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		if arg == "--" { // the rest may be another program's
			break
		}
		if name, _, _ := strings.Cut(arg, "="); name == "-suffix" || name == "-help" {
			args[i] = "-" + arg
		}
	}
	return args
}
