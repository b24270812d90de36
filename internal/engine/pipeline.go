package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/config"
	"instep/internal/engine/driver"
	"instep/internal/migrate"
	"instep/internal/migrate/framework"
	"instep/internal/replicate"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/replicate/typing"
)

// Resolver reads what a user names on the command line. It connects to nothing.
type Resolver struct {
	Registry    Registry
	Connections config.Connections
	Trace       driver.Trace
}

// Pipeline reads a pipeline file.
func (r Resolver) Pipeline(path string) (*Pipeline, error) {
	reader := config.PipelineReader{Connections: r.Connections, SinkOptions: r.Registry.sinkOptions()}
	file, err := reader.Read(path)
	if err != nil {
		return nil, err
	}
	return &Pipeline{File: file, path: path, registry: r.Registry, trace: r.Trace}, nil
}

// Target reads a TARGET. One that is no pipeline file is given as the source of an empty pipeline.
func (r Resolver) Target(arg string) (*Pipeline, error) {
	if config.IsPipeline(arg) {
		return r.Pipeline(arg)
	}
	target, err := r.Connections.Resolve(arg)
	if err != nil {
		return nil, err
	}
	return &Pipeline{File: &config.Pipeline{Source: target}, registry: r.Registry, trace: r.Trace}, nil
}

// Pipeline is a pipeline file and the engines that can serve it. Only Check connects. An error from any
// other method is a mistake in the file.
type Pipeline struct {
	File *config.Pipeline

	path     string
	registry Registry
	trace    driver.Trace
}

// Database returns what connects to the source and its subscribers, to change their schema.
func (p *Pipeline) Database() (migrate.Opener, error) { return p.databaseOf(p.File) }

func (p *Pipeline) databaseOf(file *config.Pipeline) (migrate.Opener, error) {
	database, err := p.registry.database(file.Source.Scheme)
	if err != nil {
		return nil, err
	}
	return database.Configure(file, p.trace)
}

// Proxy returns what stands between a migration framework and the source.
func (p *Pipeline) Proxy() (framework.OpenProxy, error) {
	database, err := p.registry.database(p.File.Source.Scheme)
	if err != nil {
		return nil, err
	}
	if database.Proxy == nil {
		return nil, fmt.Errorf("exec does not speak to %s:// targets; give the SQL to instep apply", p.File.Source.Scheme)
	}
	return database.Proxy(p.File, p.trace)
}

// Source returns what connects to the source for the copy of a name, which the file need not have.
func (p *Pipeline) Source(copyName string, threads int) (driver.OpenSource, error) {
	source, err := p.registry.source(p.File.Source.Scheme)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.File.SourceAt, err)
	}
	open, err := source.Configure(driver.SourceSpec{Pipeline: p.File, Copy: copyName, Threads: threads, Trace: p.trace})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.File.SourceAt, err)
	}
	return open, nil
}

// Copies returns the copies that are named, or all, in the file's order. It checks the others too.
func (p *Pipeline) Copies(only []string, threads int) ([]*replicate.Copy, error) {
	var chosen []*replicate.Copy
	var names []string
	for _, c := range p.File.Copies {
		bound, err := p.bind(c, threads)
		if err != nil {
			return nil, err
		}
		names = append(names, c.Name)
		if len(only) == 0 || slices.Contains(only, c.Name) {
			chosen = append(chosen, bound.core)
		}
	}
	for _, name := range only {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("%s has no copy named %s; it has %s", p.path, name, strings.Join(names, ", "))
		}
	}
	return chosen, nil
}

// boundCopy is a copy with an engine at each end.
type boundCopy struct {
	core       *replicate.Copy
	openSource driver.OpenSource
	openSink   driver.OpenSink
}

func (p *Pipeline) bind(c config.Copy, threads int) (boundCopy, error) {
	openSource, err := p.Source(c.Name, threads)
	if err != nil {
		return boundCopy{}, err
	}
	sink, err := p.registry.sinkFor(c)
	if err != nil {
		return boundCopy{}, fmt.Errorf("%s: %w", c.At, err)
	}
	openSink, err := sink.Configure(p.sinkSpec(c))
	if err != nil {
		return boundCopy{}, fmt.Errorf("%s: %w", c.At, err)
	}
	core := p.unbound(c)
	core.Source = func(ctx context.Context) (contract.Source, error) { return openSource(ctx) }
	core.Sink = func(ctx context.Context) (contract.Sink, error) { return openSink(ctx) }
	return boundCopy{core: core, openSource: openSource, openSink: openSink}, nil
}

// unbound returns a copy's rules, with no way to connect. It works for any scheme, since plan and apply
// do not refuse a pipeline whose copies only run would refuse.
func (p *Pipeline) unbound(c config.Copy) *replicate.Copy {
	var rules typing.Rules
	if sink, err := p.registry.sink(c.Target.Scheme); err == nil && sink.Typing != nil {
		rules = sink.Typing(p.sinkSpec(c))
	}
	if source, err := p.registry.source(p.File.Source.Scheme); err == nil {
		rules.RefusesZeroDates = source.HasZeroDates && !c.ZeroDatesAsNull
	}
	return &replicate.Copy{
		Name:      c.Name,
		Tables:    p.File.Tables,
		Retention: c.Retention,
		Typing:    rules,
		Mask:      mask.Mask{Exclude: c.ExcludeColumns, Text: c.TextColumns},
	}
}

func (p *Pipeline) sinkSpec(c config.Copy) driver.SinkSpec {
	spec := driver.SinkSpec{Pipeline: p.File, Copy: c, Trace: p.trace}
	if source, err := p.registry.source(p.File.Source.Scheme); err == nil && source.Home != nil {
		spec.Home = source.Home(p.File.Source.Address)
	}
	return spec
}

// asDatabase keeps a nil pointer out of the interface.
func asDatabase[D migrate.Database](db D, err error) (migrate.Database, error) {
	if err != nil {
		return nil, err
	}
	return db, nil
}
