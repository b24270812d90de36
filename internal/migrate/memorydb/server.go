// Package memorydb is a database in memory, against which the cores of apply are tested in
// microseconds. A test can kill a process, or cut its connection, before or after any write.
//
// A script has one statement to a line:
//
//	CREATE t       makes a table
//	DROP t         removes it
//	ALTER t x      changes its definition through a shadow, in several commits
//	INSERT t x     changes its rows, which no mark shows
//	UPDATE t x     does so in several commits, through Server.Update
//
// Each but CREATE fails if the table is missing, and an ALTER fails at its swap if x is "badly".
package memorydb

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"instep/internal/migrate"
	"instep/internal/migrate/history"
)

// ErrBusy is an error that may pass.
var ErrBusy = errors.New("the server is busy")

// Server is the database. Its zero value is not ready; use NewServer.
type Server struct {
	// Rebuild, if set, does the work of an ALTER. It must call swap, which commits the statement.
	Rebuild func(ctx context.Context, job *migrate.Job, swap func() error) error
	// Update does the work of an UPDATE.
	Update func(ctx context.Context, job *migrate.Job, transactions Transactions) error
	// Undo, if set, takes the place of the usual one.
	Undo func(ctx context.Context, job *migrate.Job) error

	mu       sync.Mutex
	down     bool
	runs     map[string]migrate.Run
	records  []history.Record
	claims   map[string]*conn // by run or table
	tables   migrate.Marks
	shadows  map[string]bool
	executed []string
	// entries are the table of Tool, and entered is all that has been added to it.
	entries map[history.Version]history.ToolEntry
	entered []string
}

// NewServer returns an empty database.
func NewServer() *Server {
	return &Server{
		runs:    map[string]migrate.Run{},
		claims:  map[string]*conn{},
		tables:  migrate.Marks{},
		shadows: map[string]bool{},
		entries: map[history.Version]history.ToolEntry{},
	}
}

// Executed returns the statements that have taken effect, in order.
func (s *Server) Executed() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.executed)
}

// Shadows returns the tables that have a shadow.
func (s *Server) Shadows() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.shadows))
}

// SetDown makes the server unreachable, or reachable again.
func (s *Server) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
	for _, c := range s.claims {
		if down {
			c.cut()
		}
	}
}

// Fault is what befalls a process.
type Fault string

// The faults.
const (
	Kill       Fault = "kill"       // it never reaches the server again
	Disconnect Fault = "disconnect" // it loses that connection
)

// Process is one run of instep.
type Process struct {
	server *Server
	fault  Fault
	// stepsLeft counts down to the fault. A write is two steps: its request, and its reply.
	stepsLeft int
	stop      context.CancelFunc
	conns     []*conn
}

// Start returns a process that meets a fault at a step, counted from 1, or never for 0.
// The context ends when it is killed.
func (s *Server) Start(ctx context.Context, fault Fault, step int) (context.Context, *Process) {
	ctx, stop := context.WithCancel(ctx)
	if step == 0 {
		step = -1
	}
	return ctx, &Process{server: s, fault: fault, stepsLeft: step, stop: stop}
}

// Struck reports whether the process has come as far as its fault.
func (p *Process) Struck() bool {
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	return p.stepsLeft == 0
}

// Open is a migrate.Opener.
func (p *Process) Open(context.Context) (migrate.Database, error) {
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	if p.server.down || p.stepsLeft == 0 && p.fault == Kill {
		return nil, migrate.ErrDisconnected
	}
	c := &conn{server: p.server, process: p}
	p.conns = append(p.conns, c)
	return c, nil
}

// step counts one on a connection, and strikes if it is time. The server must be locked.
func (p *Process) step(c *conn) {
	if p.stepsLeft <= 0 {
		return
	}
	p.stepsLeft--
	if p.stepsLeft > 0 {
		return
	}
	c.cut()
	if p.fault == Kill {
		p.stop()
		for _, other := range p.conns {
			other.cut()
		}
	}
}
