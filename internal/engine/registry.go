// Package engine finds the engine for a URL's scheme, and joins the engines to the two cores.
//
// Builtin is the one list of engines. Whatever depends on that list is derived from it: the keys that a
// pipeline file may have, the schemes in help and in errors, and the metrics. Package driver has the
// types that an engine fills in.
package engine

import (
	"fmt"
	"slices"
	"strings"

	"instep/internal/config"
	"instep/internal/engine/driver"
)

// Builtin is every engine that instep has.
var Builtin = Registry{
	Databases: []driver.Database{
		mySQLDatabase,
		postgresDatabase,
		clickHouseDatabase,
	},
	Sources: []driver.Source{
		postgresSource,
		mySQLSource,
	},
	Sinks: []driver.Sink{
		clickHouseSink,
		postgresSink,
		lakeSink,
	},
}

// Registry is a set of engines. No two in one list may have the same scheme.
type Registry struct {
	Databases []driver.Database
	Sources   []driver.Source
	Sinks     []driver.Sink
}

func (r Registry) database(scheme string) (driver.Database, error) {
	for _, d := range r.Databases {
		if slices.Contains(d.Schemes, scheme) {
			return d, nil
		}
	}
	return driver.Database{}, fmt.Errorf("%s:// targets are not supported; this instep alters %s", scheme, r.DatabaseSchemes())
}

func (r Registry) source(scheme string) (driver.Source, error) {
	for _, s := range r.Sources {
		if slices.Contains(s.Schemes, scheme) {
			return s, nil
		}
	}
	return driver.Source{}, fmt.Errorf("%s:// sources are not supported; this instep copies from %s", scheme, r.SourceSchemes())
}

func (r Registry) sink(scheme string) (driver.Sink, error) {
	for _, s := range r.Sinks {
		if slices.Contains(s.Schemes, scheme) {
			return s, nil
		}
	}
	return driver.Sink{}, fmt.Errorf("%s:// copies are not supported; this instep copies to %s", scheme, r.SinkSchemes())
}

// DatabaseSchemes lists what apply can change, as in "mysql:// and postgres://".
func (r Registry) DatabaseSchemes() string {
	return listSchemes(r.Databases, func(d driver.Database) []string { return d.Schemes })
}

// SourceSchemes lists what run can follow.
func (r Registry) SourceSchemes() string {
	return listSchemes(r.Sources, func(s driver.Source) []string { return s.Schemes })
}

// SinkSchemes lists where run can keep a copy.
func (r Registry) SinkSchemes() string {
	return listSchemes(r.Sinks, func(s driver.Sink) []string { return s.Schemes })
}

func listSchemes[T any](engines []T, schemesOf func(T) []string) string {
	var all []string
	for _, e := range engines {
		for _, scheme := range schemesOf(e) {
			all = append(all, scheme+"://")
		}
	}
	return enumerate(all, "and")
}

// enumerate gives "a, b and c".
func enumerate(items []string, conjunction string) string {
	if len(items) < 2 {
		return strings.Join(items, "")
	}
	last := len(items) - 1
	return strings.Join(items[:last], ", ") + " " + conjunction + " " + items[last]
}

// Counters returns the sinks' own metrics.
func (r Registry) Counters() []driver.Counter {
	var all []driver.Counter
	for _, s := range r.Sinks {
		all = append(all, s.Counters...)
	}
	return all
}

func (r Registry) sinkOptions() map[string][]config.AnyOption {
	options := map[string][]config.AnyOption{}
	for _, s := range r.Sinks {
		for _, scheme := range s.Schemes {
			options[scheme] = s.Options
		}
	}
	return options
}

// sinkFor returns a copy's sink, unless the copy asks for what only other sinks have.
func (r Registry) sinkFor(c config.Copy) (driver.Sink, error) {
	sink, err := r.sink(c.Target.Scheme)
	if err != nil {
		return sink, err
	}
	if c.Mode == config.ModeLog && !sink.KeepsLog {
		others := r.sinksThat(func(s driver.Sink) bool { return s.KeepsLog })
		return sink, fmt.Errorf("mode: log is not supported in %s; use mode: mirror, or keep the log in %s", sink.Name, others)
	}
	for _, key := range c.Options.Names() {
		hasKey := func(s driver.Sink) bool {
			return slices.ContainsFunc(s.Options, func(o config.AnyOption) bool { return o.Name() == key })
		}
		if !hasKey(sink) {
			return sink, fmt.Errorf("%s is not supported in %s, and is only for %s; remove it", key, sink.Name, r.sinksThat(hasKey))
		}
	}
	return sink, nil
}

func (r Registry) sinksThat(can func(driver.Sink) bool) string {
	var names []string
	for _, s := range r.Sinks {
		if can(s) {
			names = append(names, s.Name)
		}
	}
	return enumerate(names, "or")
}
