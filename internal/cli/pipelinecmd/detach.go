package pipelinecmd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/config"
	"instep/internal/engine"
	"instep/internal/replicate/contract"
)

type detachReport struct {
	Copies []detachedCopy `json:"copies"`
}

type detachedCopy struct {
	Name string   `json:"name"`
	Done []string `json:"done"`
}

type detachCommand struct {
	env  *command.Env
	only []string
}

// Detach returns instep detach.
func Detach(env *command.Env) *cobra.Command {
	c := &detachCommand{env: env}
	cmd := &cobra.Command{
		Use:   "detach PIPELINE",
		Short: "Remove slots, publications and triggers from the source, and keep the copies' data",
		Long: "Detach needs only the source, and --copy may name a copy that the file no longer has.\n" +
			"On Postgres a later run loads every table again. MySQL keeps nothing for a copy.",
		Example: "  instep detach shop.yaml --copy analytics",
		Args:    pipelineThen(),
		RunE:    c.run,
	}
	registerCopy(cmd.Flags(), &c.only)
	return cmd
}

func (c *detachCommand) run(cmd *cobra.Command, args []string) error {
	p, err := c.env.Pipeline(args[0])
	if err != nil {
		return err
	}
	var listed []string
	for _, one := range p.File.Copies {
		listed = append(listed, one.Name)
	}
	names := c.only
	if len(names) == 0 {
		names = listed
	}
	report := detachReport{Copies: []detachedCopy{}}
	for _, name := range names {
		if !config.ValidName(name) {
			return command.Usagef("%q is not the name of a copy", name)
		}
		done, err := detach(cmd.Context(), p, name)
		if err != nil {
			c.printDone(name, done)
			return fmt.Errorf("cannot detach %s: %w", name, err)
		}
		if len(done) == 0 && !slices.Contains(listed, name) {
			return command.Usagef("neither %s nor its source has a copy named %s", args[0], name)
		}
		if len(done) == 0 {
			done = []string{"it was not attached"}
		}
		c.printDone(name, done)
		report.Copies = append(report.Copies, detachedCopy{name, done})
	}
	if c.env.JSON {
		c.env.Stdout.JSON(report)
	}
	return nil
}

func (c *detachCommand) printDone(name string, done []string) {
	if c.env.JSON {
		return
	}
	for _, line := range done {
		c.env.Stdout.Item(name+": ", line)
	}
}

func detach(ctx context.Context, p *engine.Pipeline, name string) ([]string, error) {
	open, err := p.Source(name, 1)
	if err != nil {
		return nil, command.Usage(err)
	}
	source, err := open(ctx)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	done, err := source.Detach(ctx)
	if _, held := errors.AsType[contract.Held](err); held {
		err = fmt.Errorf("%w\n  stop that first", err)
	}
	return done, err
}
