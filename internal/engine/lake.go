package engine

import (
	"context"
	"slices"

	"instep/internal/config"
	"instep/internal/engine/driver"
	"instep/internal/lake"
	"instep/internal/lake/sink"
	"instep/internal/replicate"
	"instep/internal/replicate/typing"
)

var (
	lakeCatalog     = config.TargetOption("catalog")
	lakeCommitEvery = config.DurationOption("commit_every")
)

var lakeSink = driver.Sink{
	Name:      "a lake",
	Schemes:   []string{"file", "s3"},
	Options:   []config.AnyOption{lakeCatalog, lakeCommitEvery},
	Typing:    func(driver.SinkSpec) typing.Rules { return sink.Typing },
	Configure: configureLakeSink,
	Counters: []driver.Counter{{
		Name:  "lake_migrations_total",
		Help:  "The steps by which a lake's stored metadata was brought up to date.",
		Value: lake.Migrations.Load,
	}},
}

func configureLakeSink(spec driver.SinkSpec) (driver.OpenSink, error) {
	settings, err := lakeSettings(spec)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (driver.SinkConn, error) { return sink.Open(ctx, settings) }, nil
}

func lakeSettings(spec driver.SinkSpec) (sink.Config, error) {
	c := spec.Copy
	at, err := lake.Locate(c.Target.Address, LakeCatalog(c), spec.Pipeline.Folder)
	return sink.Config{Location: at, Owner: spec.Owner(), Retention: c.Retention, CommitEvery: lakeCommitEvery.In(c.Options)}, err
}

// Lakes returns the file's copies that are lakes.
func (p *Pipeline) Lakes() []config.Copy {
	return slices.DeleteFunc(slices.Clone(p.File.Copies), func(c config.Copy) bool {
		return !slices.Contains(lakeSink.Schemes, c.Target.Scheme)
	})
}

// LakeCatalog returns the URL of a lake's catalog in Postgres, or "" if the copy names none.
func LakeCatalog(c config.Copy) string { return lakeCatalog.In(c.Options).Address }

// LakeCopy returns one of Lakes, ready to connect, and what its sink is opened with.
func (p *Pipeline) LakeCopy(c config.Copy) (*replicate.Copy, sink.Config, error) {
	bound, err := p.bind(c, 1)
	if err != nil {
		return nil, sink.Config{}, err
	}
	settings, err := lakeSettings(p.sinkSpec(c))
	return bound.core, settings, err
}
