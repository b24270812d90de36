package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"instep/internal/config"
	"instep/internal/replicate"
)

type detachReport struct {
	Copies []detachedCopy `json:"copies"`
}

type detachedCopy struct {
	Name string   `json:"name"`
	Done []string `json:"done"`
}

func (a *app) detachCommand() *cobra.Command {
	var names []string
	cmd := &cobra.Command{
		Use:   "detach PIPELINE",
		Short: "Remove slots, publications and triggers from the source, and keep the copies' data",
		Long: "Detach needs only the source, and --copy may name a copy that the file no longer has.\n" +
			"On Postgres a later run loads every table again. MySQL keeps nothing for a copy.",
		Example: "  instep detach shop.yaml --copy analytics",
		Args:    pipelineThen(),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := config.ReadPipeline(args[0])
			if err != nil {
				return usageError{err}
			}
			var listed []string
			for _, c := range file.Copies {
				listed = append(listed, c.Name)
			}
			if len(names) == 0 {
				names = listed
			}
			report := detachReport{Copies: []detachedCopy{}}
			for _, name := range names {
				if !config.ValidName(name) {
					return usageError{fmt.Errorf("%q is not the name of a copy", name)}
				}
				done, err := a.detach(cmd.Context(), file, name)
				if err == nil && len(done) == 0 && !slices.Contains(listed, name) {
					return usageError{fmt.Errorf("neither %s nor its source has a copy named %s", args[0], name)}
				} else if err == nil && len(done) == 0 {
					done = []string{"it was not attached"}
				}
				for _, line := range done {
					if !a.json {
						fmt.Fprintf(a.stdout, "%s: %s\n", name, line)
					}
				}
				if err != nil {
					return fmt.Errorf("cannot detach %s: %w", name, err)
				}
				report.Copies = append(report.Copies, detachedCopy{name, done})
			}
			if a.json {
				printJSON(a.stdout, report)
			}
			return nil
		},
	}
	cmd.Flags().StringArrayVar(&names, "copy", nil, "only the copy of this `name`; repeatable")
	return cmd
}

func (a *app) detach(ctx context.Context, file *config.Pipeline, name string) ([]string, error) {
	open, err := a.sourceOf(file, name, 1)
	if err != nil {
		return nil, usageError{err}
	}
	source, err := open(ctx)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	done, err := source.Detach(ctx)
	if _, held := errors.AsType[replicate.Held](err); held {
		err = fmt.Errorf("%w\n  stop that first", err)
	}
	return done, err
}
