package source

import (
	"context"
	"sync"
	"time"

	"instep/internal/mysql/binlog"
	"instep/internal/mysql/source/catalog"
	"instep/internal/mysql/source/server"
	"instep/internal/mysql/source/tracker"
	"instep/internal/schema"
	"instep/internal/wait"
)

const (
	// scanEvery bounds how long DDL that was kept out of the log goes unnoticed.
	scanEvery = 10 * time.Second
	// scanShare keeps routine scans of a large catalog to one part in so many of the time.
	scanShare = 20
	// scanRest lets DDL that the catalog already shows reach the log.
	scanRest = 50 * time.Millisecond
)

// scanner reads the catalog beside the stream. Each scan waits for the stream to reach its end and
// apply it, and only then is the next one made.
type scanner struct {
	server    *server.Server
	catalog   catalog.Reader
	preflight preflight
	requests  chan struct{}

	mu      sync.Mutex
	pending *pendingScan
}

type pendingScan struct {
	found tracker.Scan
	took  time.Duration
	// applied delivers the names of the tables that the stream has afterwards.
	applied chan []schema.Name
}

// request asks for a scan soon. It never blocks.
func (s *scanner) request() { signal(s.requests) }

// scan reads the wanted tables, and looks for the known ones by name too.
func (s *scanner) scan(ctx context.Context, known []schema.Name) (*pendingScan, error) {
	began := time.Now()
	from, err := s.server.AwaitCommits(ctx, nil)
	if err != nil {
		return nil, err
	}
	tables, err := s.catalog.Read(ctx, known)
	if err != nil {
		return nil, err
	}
	to, err := binlog.End(ctx, s.server.DB)
	if err != nil {
		return nil, err
	}
	return &pendingScan{found: tracker.Scan{Tables: tables, From: from, To: to}, took: time.Since(began), applied: make(chan []schema.Name, 1)}, nil
}

// run offers the stream a first scan, and then others until the context ends.
func (s *scanner) run(ctx context.Context, scan *pendingScan, wakeStream func()) (err error) {
	for {
		s.mu.Lock()
		s.pending = scan
		s.mu.Unlock()
		wakeStream()
		var known []schema.Name
		select {
		case known = <-scan.applied:
		case <-ctx.Done():
			return ctx.Err()
		}
		select {
		case <-s.requests:
		case <-time.After(max(scanEvery, scanShare*scan.took)):
		case <-ctx.Done():
		}
		if err := wait.Sleep(ctx, max(scanRest, scan.took)); err != nil {
			return err
		}
		if err := s.preflight.requireLogged(ctx); err != nil {
			return err
		}
		scan, err = s.scan(ctx, known)
		if err != nil {
			return err
		}
	}
}

// takeDue returns the pending scan if the stream has reached its end, and else nil.
func (s *scanner) takeDue(at binlog.Position) *pendingScan {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := s.pending
	if due == nil || at.Before(due.found.To) {
		return nil
	}
	s.pending = nil
	return due
}
