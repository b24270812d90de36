package replicate_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"instep/internal/replicate"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/replicate/progress"
)

var errKilled = contract.Fatal{Err: errors.New("killed")}

// pipeline is a copy in memory, under a clock that only sleeping moves.
type pipeline struct {
	t         *testing.T
	source    *memorySource
	sink      *memorySink
	exclude   []string
	allowDrop bool
	// killAt is how many steps of the sink a killed run survives, and killed says that one has died.
	killAt int
	killed bool
	// tableFailed says that the sink has refused a step for one table. That may have been the Drop row of an old name in a log.
	tableFailed bool

	mu   sync.Mutex
	told []string
}

// inMemory plays a story on a new source and an empty sink.
func inMemory(t *testing.T, kind sinkKind, story func(*pipeline)) {
	synctest.Test(t, func(t *testing.T) {
		story(&pipeline{t: t, source: newMemorySource(), sink: newMemorySink(kind)})
	})
}

func forEachSink(t *testing.T, kinds []sinkKind, test func(*testing.T, sinkKind)) {
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) { test(t, kind) })
	}
}

// killAtEachStep plays a story with the first step of its killed runs failing, then the second, and so on.
func killAtEachStep(t *testing.T, kinds []sinkKind, story func(*pipeline)) {
	forEachSink(t, kinds, func(t *testing.T, kind sinkKind) {
		killed := true
		for step := 0; killed && !t.Failed(); step++ {
			inMemory(t, kind, func(p *pipeline) {
				p.killAt = step
				story(p)
				killed = p.killed
			})
		}
	})
}

func (p *pipeline) fatalf(format string, args ...any) {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.t.Fatalf("%s\nwith a kill at step %d, after:\n%s", fmt.Sprintf(format, args...), p.killAt, strings.Join(p.told, "\n"))
}

// logf adds to what a failure prints.
func (p *pipeline) logf(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.told = append(p.told, time.Now().Format("04:05.000 ")+fmt.Sprintf(format, args...))
}

func (p *pipeline) copy() *replicate.Copy {
	return &replicate.Copy{
		Tables: p.source.patterns,
		Mask:   mask.Mask{Exclude: p.exclude},
		Source: func(context.Context) (contract.Source, error) { return &sourceConnection{source: p.source}, nil },
		Sink:   func(context.Context) (contract.Sink, error) { return p.sink.open(), nil },
	}
}

func (p *pipeline) options() replicate.Options {
	return replicate.Options{AllowDrop: p.allowDrop, Threads: 2, ChunkRows: 2, Observe: func(e progress.Event) {
		if e.Message != "" {
			p.logf("%s %s: %s", e.Phase, e.Table, e.Message)
		}
	}}
}

// run feeds the copy until it has caught up.
func (p *pipeline) run() error {
	ctx, cancel := context.WithTimeout(p.t.Context(), time.Minute)
	defer cancel()
	options := p.options()
	options.UntilCaughtUp = true
	return p.copy().Run(ctx, options)
}

func (p *pipeline) catchUp() {
	p.t.Helper()
	if err := p.run(); err != nil {
		p.fatalf("the copy did not catch up: %v", err)
	}
}

// whileRunning feeds the copy during some work, and then interrupts the run.
func (p *pipeline) whileRunning(work func()) {
	p.t.Helper()
	ctx, cancel := context.WithCancel(p.t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- p.copy().Run(ctx, p.options()) }()
	work()
	cancel()
	err := <-ended
	if !errors.Is(err, context.Canceled) && !errors.Is(err, errKilled) {
		p.fatalf("the run ended with: %v", err)
	}
}

// withKill lets the sink take only so many more steps during some work.
func (p *pipeline) withKill(work func()) {
	left := p.killAt
	p.sink.intercept = func(method string, step func() error) error {
		if left > 0 {
			left--
			return step()
		}
		p.logf("killed before %s", method)
		p.killed = true
		return errKilled
	}
	work()
	p.sink.intercept = nil
}

func (p *pipeline) runKilled() {
	p.withKill(func() {
		_ = p.run() // what follows checks the state that it leaves
	})
}

// expectSource checks that readers see every table of the source as it is.
func (p *pipeline) expectSource() {
	p.t.Helper()
	shown := p.sink.shown()
	for _, t := range p.source.latest().tables {
		name := t.table.Name.Table
		got, ok := shown[name]
		if !ok || !got.table.Equal(t.table) || got.String() != t.content().String() {
			p.fatalf("%s is %v in the copy, and %v in the source", name, got, t.content())
		}
		delete(shown, name)
	}
	for name, extra := range shown {
		if !strings.Contains(name, droppedInfix) && (p.sink.kind != logSink || len(extra.rows) > 0 && !p.tableFailed) {
			p.fatalf("the copy still shows %s: %v", name, extra)
		}
	}
}

const droppedInfix = "_instep_dropped_"
