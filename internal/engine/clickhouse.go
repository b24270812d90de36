package engine

import (
	"context"
	"slices"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/alter"
	"instep/internal/clickhouse/sink"
	"instep/internal/config"
	"instep/internal/engine/driver"
	"instep/internal/migrate"
	"instep/internal/replicate/typing"
	"instep/internal/schema"
)

var clickHouseSchemes = []string{"clickhouse"}

var clickHouseDatabase = driver.Database{Schemes: clickHouseSchemes, Configure: configureClickHouseDatabase}

var (
	emptyNullArrays = config.AllowOption("null_arrays", "empty", "a NULL array read as []")
	partitionBy     = config.PerTableOption("partition_by")
)

var clickHouseSink = driver.Sink{
	Name:     "ClickHouse",
	Schemes:  clickHouseSchemes,
	Options:  []config.AnyOption{emptyNullArrays, partitionBy},
	KeepsLog: true,
	Typing: func(spec driver.SinkSpec) typing.Rules {
		return typing.Rules{Digits: schema.MaxDecimalDigits, RefusesNullArrays: !emptyNullArrays.In(spec.Copy.Options)}
	},
	Configure: configureClickHouseSink,
}

// IsClickHouse reports whether a target is a ClickHouse server.
func IsClickHouse(target config.Target) bool {
	return slices.Contains(clickHouseSchemes, target.Scheme)
}

func configureClickHouseDatabase(p *config.Pipeline, trace driver.Trace) (migrate.Opener, error) {
	address, err := clickhouse.ParseAddress(p.Source.Address)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (migrate.Database, error) {
		return asDatabase(alter.Open(ctx, address, trace))
	}, nil
}

func configureClickHouseSink(spec driver.SinkSpec) (driver.OpenSink, error) {
	address, err := clickhouse.ParseAddress(spec.Copy.Target.Address)
	if err != nil {
		return nil, err
	}
	settings := sink.Config{
		Address:     address,
		Owner:       spec.Owner(),
		Home:        spec.Home,
		Log:         spec.Copy.Mode == config.ModeLog,
		PartitionBy: partitionBy.In(spec.Copy.Options),
		Trace:       spec.Trace,
	}
	return func(ctx context.Context) (driver.SinkConn, error) { return sink.Open(ctx, settings) }, nil
}

// Mutation is a change that the server is carrying out in the background.
type Mutation = alter.Mutation

// MutationLister is a migrate.Database whose server has mutations.
type MutationLister interface {
	// Mutations returns the unfinished ones, whoever began them.
	Mutations(context.Context) ([]Mutation, error)
}

var _ MutationLister = (*alter.Database)(nil)
