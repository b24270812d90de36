// Package pipelinecmd has the commands that keep a pipeline's copies: run, resync, verify and detach.
package pipelinecmd

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"instep/internal/cli/command"
	"instep/internal/replicate"
)

// pipelineThen accepts a pipeline and exactly the further arguments that are named.
func pipelineThen(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) == 0 || strings.Contains(args[0], "://") || strings.Contains(args[0], "@("):
			return errors.New("a pipeline file is needed")
		case len(args) <= len(names):
			return fmt.Errorf("a %s is needed", names[len(args)-1])
		case len(args) > len(names)+1:
			return errors.New("too many arguments")
		}
		return nil
	}
}

func registerCopy(flags *pflag.FlagSet, names *[]string) {
	flags.StringArrayVar(names, "copy", nil, "only the copy of this `name`; repeatable")
}

// readCopies returns the copies of a pipeline that are named, or all. There is at least one.
func readCopies(env *command.Env, path string, only []string, threads int) ([]*replicate.Copy, error) {
	p, err := env.Pipeline(path)
	if err != nil {
		return nil, err
	}
	copies, err := p.Copies(only, threads)
	if err != nil {
		return nil, command.Usage(err)
	}
	if len(copies) == 0 {
		return nil, command.Usagef("%s has no copies", path)
	}
	return copies, nil
}
