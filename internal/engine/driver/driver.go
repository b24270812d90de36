// Package driver declares what an engine tells the registry about itself: its URL schemes, its own keys
// of the pipeline file, and how to connect. It imports no engine, so any engine may import it.
//
// Connecting has two steps. Configure checks an address and its options and touches nothing, so its error
// is a mistake of the user's. What it returns connects, and may be called many times.
package driver

import (
	"context"

	"instep/internal/check"
	"instep/internal/config"
	"instep/internal/migrate"
	"instep/internal/migrate/framework"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/typing"
)

// Trace logs a query. It is nil unless the user has asked for that.
type Trace = func(sql string)

// Database is a kind of server whose schema apply can change.
type Database struct {
	Schemes []string
	// DescribesChanges says that the steps of its plans have Changes, from which plan tells what copies will do.
	DescribesChanges bool
	// Configure takes the server from the pipeline's Source. For a lone target, nothing else is set.
	Configure func(*config.Pipeline, Trace) (migrate.Opener, error)
	// Proxy, if set, prepares to stand between a migration framework and that server, for exec.
	Proxy func(*config.Pipeline, Trace) (framework.OpenProxy, error)
}

// Source is a kind of server that run can follow.
type Source struct {
	Schemes []string
	// HasZeroDates says that it has dates such as 0000-00-00.
	HasZeroDates bool
	// Home, if set, returns the schema that stands in the place of Postgres's public at an address, or "".
	Home func(address string) string
	// Configure prepares to read the source for one copy.
	Configure func(SourceSpec) (OpenSource, error)
}

// SourceSpec is what a source is opened for.
type SourceSpec struct {
	Pipeline *config.Pipeline
	// Copy is the name of the copy, which the pipeline may no longer have.
	Copy string
	// Threads is how many chunks are read at once.
	Threads int
	Trace   Trace
}

// OpenSource connects to a source.
type OpenSource func(context.Context) (SourceConn, error)

// SourceConn is a connected source.
type SourceConn interface {
	contract.Source
	Checker
	// Detach removes what the source keeps for the copy, and says what it has done, even with an error.
	Detach(context.Context) (done []string, err error)
}

// Sink is a kind of place that run can keep a copy in.
type Sink struct {
	// Name completes the sentences "... is only for NAME" and "... is not supported in NAME".
	Name    string
	Schemes []string
	// Options are its own keys of a copy in the pipeline file. The registry refuses them in other sinks.
	Options []config.AnyOption
	// KeepsLog says that it takes mode: log.
	KeepsLog bool
	// Typing, if set, says how the copy's types follow from the source's. The registry fills in RefusesZeroDates.
	Typing func(SinkSpec) typing.Rules
	// Configure prepares to store one copy.
	Configure func(SinkSpec) (OpenSink, error)
	// Counters are its own metrics, which run serves.
	Counters []Counter
}

// SinkSpec is the copy that a sink is opened for.
type SinkSpec struct {
	Pipeline *config.Pipeline
	Copy     config.Copy
	// Home is the source's schema that stands in the place of Postgres's public, or "".
	Home  string
	Trace Trace
}

// Owner tells the copy's tables and state from those of any other in the same place. Sinks store it.
func (s SinkSpec) Owner() string { return s.Pipeline.Name + "/" + s.Copy.Name }

// OpenSink connects to a sink. The core gets the very value that it returns, with all its optional methods.
type OpenSink func(context.Context) (SinkConn, error)

// SinkConn is a connected sink.
type SinkConn interface {
	contract.Sink
	Checker
}

// Checker answers instep check.
type Checker interface {
	// Check looks at the settings and privileges that a copy needs, and changes nothing.
	Check(context.Context) ([]check.Finding, error)
}

// Counter is a figure of the whole process that only grows. Its metric is named instep_NAME.
type Counter struct {
	Name, Help string
	Value      func() int64
}
