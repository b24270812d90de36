package engine

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/config"
	"instep/internal/engine/driver"
	"instep/internal/migrate"
	"instep/internal/migrate/framework"
	"instep/internal/postgres"
	"instep/internal/postgres/alter"
	"instep/internal/postgres/proxy"
	"instep/internal/postgres/sink"
	"instep/internal/postgres/source"
	"instep/internal/replicate/mask"
	"instep/internal/replicate/typing"
)

var postgresSchemes = []string{"postgres"}

var postgresDatabase = driver.Database{Schemes: postgresSchemes, DescribesChanges: true, Configure: configurePostgresDatabase, Proxy: configurePostgresProxy}

var postgresSource = driver.Source{Schemes: postgresSchemes, Configure: configurePostgresSource}

var postgresSink = driver.Sink{
	Name:    "a postgres:// copy",
	Schemes: postgresSchemes,
	Typing: func(spec driver.SinkSpec) typing.Rules {
		return typing.Rules{Verbatim: isPostgres(spec.Pipeline.Source)}
	},
	Configure: configurePostgresSink,
}

func isPostgres(target config.Target) bool { return slices.Contains(postgresSchemes, target.Scheme) }

func configurePostgresDatabase(p *config.Pipeline, trace driver.Trace) (migrate.Opener, error) {
	settings, err := postgresAlterConfig(p, trace)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (migrate.Database, error) { return asDatabase(alter.Open(ctx, settings)) }, nil
}

func configurePostgresProxy(p *config.Pipeline, trace driver.Trace) (framework.OpenProxy, error) {
	settings, err := postgresAlterConfig(p, trace)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, setup framework.Setup) (framework.Proxy, error) {
		return proxy.Open(ctx, settings, setup)
	}, nil
}

func postgresAlterConfig(p *config.Pipeline, trace driver.Trace) (alter.Config, error) {
	address, err := postgres.ParseAddress(p.Source.Address)
	if err != nil {
		return alter.Config{}, err
	}
	settings := alter.Config{Address: address, Wanted: mask.Patterns(p.Tables).Match, Predict: len(p.Copies) > 0, Trace: trace}
	for i, target := range p.Subscribers {
		if !isPostgres(target) {
			return alter.Config{}, fmt.Errorf("subscriber %d is %s://, and must be postgres://", i+1, target.Scheme)
		}
		subscriber, err := postgres.ParseAddress(target.Address)
		if err != nil {
			return alter.Config{}, fmt.Errorf("subscriber %d: %w", i+1, err)
		}
		settings.Subscribers = append(settings.Subscribers, subscriber)
	}
	return settings, nil
}

func configurePostgresSource(spec driver.SourceSpec) (driver.OpenSource, error) {
	p := spec.Pipeline
	address, err := postgres.ParseAddress(p.Source.Address)
	if err != nil {
		return nil, err
	}
	settings := source.Config{
		Address:      address,
		Pipeline:     p.Name,
		Copy:         spec.Copy,
		Patterns:     p.Tables,
		Publications: p.Publications,
		Threads:      spec.Threads,
		Trace:        spec.Trace,
	}
	return func(ctx context.Context) (driver.SourceConn, error) { return source.Open(ctx, settings) }, nil
}

func configurePostgresSink(spec driver.SinkSpec) (driver.OpenSink, error) {
	address, err := postgres.ParseAddress(spec.Copy.Target.Address)
	if err != nil {
		return nil, err
	}
	settings := sink.Config{Address: address, Owner: spec.Owner(), Home: spec.Home, Trace: spec.Trace}
	if isPostgres(spec.Pipeline.Source) {
		origin, err := postgres.ParseAddress(spec.Pipeline.Source.Address)
		if err != nil {
			return nil, err
		}
		settings.Origin = &origin
	}
	return func(ctx context.Context) (driver.SinkConn, error) { return sink.Open(ctx, settings) }, nil
}
