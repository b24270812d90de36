package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"instep/internal/check"
	"instep/internal/config"
	"instep/internal/replicate"
)

// pipeline is a pipeline file, with an engine chosen for each end.
type pipeline struct {
	file   *config.Pipeline
	copies []*pipelineCopy
}

type pipelineCopy struct {
	*replicate.Copy
	openSource func(context.Context) (sourceEngine, error)
	openSink   func(context.Context) (sinkEngine, error)
}

type checker interface {
	Check(context.Context) ([]check.Finding, error)
}

type sourceEngine interface {
	replicate.Source
	checker
	Detach(context.Context) (done []string, err error)
}

type sinkEngine interface {
	replicate.Sink
	checker
}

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

// readPipeline reads a pipeline, and keeps the copies that are named, or all.
func (a *app) readPipeline(path string, only []string, threads int) (*pipeline, error) {
	p, err := a.readAnyPipeline(path, only, threads)
	if err == nil && len(p.copies) == 0 {
		return nil, usageError{fmt.Errorf("%s has no copies", path)}
	}
	return p, err
}

// readAnyPipeline also takes one that is only for apply.
func (a *app) readAnyPipeline(path string, only []string, threads int) (*pipeline, error) {
	file, err := config.ReadPipeline(path)
	if err != nil {
		return nil, usageError{err}
	}
	p := &pipeline{file: file}
	var names []string
	for _, c := range file.Copies {
		built, err := a.buildCopy(file, c, threads)
		if err != nil {
			return nil, usageError{err}
		}
		names = append(names, c.Name)
		if len(only) == 0 || slices.Contains(only, c.Name) {
			p.copies = append(p.copies, built)
		}
	}
	for _, name := range only {
		if !slices.Contains(names, name) {
			return nil, usageError{fmt.Errorf("%s has no copy named %s; it has %s", path, name, strings.Join(names, ", "))}
		}
	}
	return p, nil
}

func copyOf(file *config.Pipeline, c config.Copy) *replicate.Copy {
	return &replicate.Copy{
		Name: c.Name, Tables: file.Tables, Retention: c.Retention, Typing: typingOf(file, c),
		Mask: replicate.Mask{Exclude: c.ExcludeColumns, Text: c.TextColumns},
	}
}

func (a *app) buildCopy(file *config.Pipeline, c config.Copy, threads int) (_ *pipelineCopy, err error) {
	built := &pipelineCopy{Copy: copyOf(file, c)}
	built.openSource, err = a.sourceOf(file, c.Name, threads)
	if err != nil {
		return nil, err
	}
	built.openSink, err = a.sinkOf(file, c)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.At, err)
	}
	built.Source = func(ctx context.Context) (replicate.Source, error) { return built.openSource(ctx) }
	built.Sink = func(ctx context.Context) (replicate.Sink, error) { return built.openSink(ctx) }
	return built, nil
}

func (c *pipelineCopy) checkSource(ctx context.Context) ([]check.Finding, error) {
	source, err := c.openSource(ctx)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	return source.Check(ctx)
}

func (c *pipelineCopy) checkSink(ctx context.Context) ([]check.Finding, error) {
	sink, err := c.openSink(ctx)
	if err != nil {
		return nil, err
	}
	defer sink.Close()
	return sink.Check(ctx)
}

// each works on all copies at once. One that fails does not stop the others.
func (p *pipeline) each(work func(i int, c *pipelineCopy) error) error {
	errs := make([]error, len(p.copies))
	var group sync.WaitGroup
	for i, c := range p.copies {
		group.Go(func() {
			if err := work(i, c); err != nil {
				errs[i] = fmt.Errorf("copy %s: %w", c.Name, err)
			}
		})
	}
	group.Wait()
	return errors.Join(errs...)
}
