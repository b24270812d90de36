package command

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// Cobra's own checks of arguments are not used, since their messages quote what may be an address with a password.

// TargetThen accepts a target and up to n further arguments; any number if n is negative.
func TargetThen(n int) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return errors.New("a target is needed")
		case n >= 0 && len(args) > n+1:
			return errors.New("too many arguments")
		}
		return nil
	}
}

// Group makes a command refuse to run without one of its subcommands.
func Group(cmd *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	var names []string
	for _, sub := range subcommands {
		names = append(names, sub.Name())
	}
	last := len(names) - 1
	cmd.Args = func(*cobra.Command, []string) error {
		return fmt.Errorf("%s must be followed by %s or %s", cmd.Name(), strings.Join(names[:last], ", "), names[last])
	}
	cmd.Run = func(*cobra.Command, []string) {} // cobra checks the arguments only of a command that can run
	cmd.AddCommand(subcommands...)
	return cmd
}

// DefaultThreads is the default of every --threads.
const DefaultThreads = 4

const maxThreads = 64

// CheckThreads refuses a value of --threads that is out of range.
func CheckThreads(threads int) error {
	if threads < 1 || threads > maxThreads {
		return Usagef("--threads must be from 1 to %d", maxThreads)
	}
	return nil
}
