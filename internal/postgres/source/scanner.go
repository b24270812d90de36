package source

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/postgres/announce"
	"instep/internal/postgres/source/tracker"
	"instep/internal/wait"
)

const (
	// The catalog is scanned this often with event triggers, and this often without.
	scanEvery                = 10 * time.Second
	scanEveryWithoutTriggers = time.Second
	// scanShare keeps the scans of a large catalog to one part in so many of the time.
	scanShare = 20
)

// markerPrefix is that of the WAL messages which only mark a position.
const markerPrefix = "instep marker"

// writeMarker commits a marker, and returns a position inside its transaction.
func writeMarker(ctx context.Context, q postgres.Querier, text string) (lsn uint64, err error) {
	err = q.QueryRow(ctx, "SELECT (pg_logical_emit_message(true, $1, $2::text) - '0/0')::int8", markerPrefix, text).Scan(&lsn)
	return lsn, refused(err)
}

// scanner reads the catalog beside the stream, and keeps our publication in line with it. It then
// writes a marker, at which the stream applies what it found. It writes nothing while nothing changes.
type scanner struct {
	catalog      *catalog
	publications *publications
	installation announce.Installation

	// These belong to the goroutine that calls round.
	sent string // the last scan that was sent
	due  bool   // the next must be sent, even if it finds the same

	mu      sync.Mutex
	pending *pendingScan // at most one is on its way
	overdue bool         // another is wanted once that has arrived
}

// pendingScan waits for the stream to reach its marker.
type pendingScan struct {
	marker   string
	found    *announce.Catalog
	refusals map[uint32]string
}

// round scans once, and waits until the next scan is due.
func (s *scanner) round(ctx context.Context) error {
	began := time.Now()
	// Read after the scan, these could include a shadow that has just been swapped in.
	listed, err := s.publications.listed(ctx)
	if err != nil {
		return err
	}
	found, err := s.catalog.scan(ctx)
	if err != nil {
		return err
	}
	took := time.Since(began)
	synced, err := s.publications.sync(ctx, s.installation, found, listed)
	if err != nil {
		return err
	}
	if synced.changed {
		found, err = s.catalog.scan(ctx)
		if err != nil {
			return err
		}
	}
	if err := s.send(ctx, found, synced.refusals); err != nil {
		return err
	}
	switch {
	case synced.locked:
		return s.pause(ctx, max(50*time.Millisecond, 2*took), took)
	case found.TriggerState == "" || !s.installation.Usable:
		return s.pause(ctx, max(scanEveryWithoutTriggers, scanShare*took), took)
	}
	return s.pause(ctx, max(scanEvery, scanShare*took), took)
}

// pause waits for the interval or for a request. Any role can cause a request, so one is followed by a rest.
func (s *scanner) pause(ctx context.Context, interval, rest time.Duration) error {
	select {
	case <-s.catalog.scanRequests:
		s.due = true
		return wait.Sleep(ctx, rest)
	case <-time.After(interval):
	case <-ctx.Done():
	}
	return nil
}

func (s *scanner) send(ctx context.Context, found *announce.Catalog, refusals map[uint32]string) error {
	text := found.Text + fmt.Sprint(refusals)
	if !s.due && text == s.sent {
		return nil
	}
	s.due = false
	scan := &pendingScan{marker: rand.Text(), found: found, refusals: refusals}
	accepted := s.offer(scan)
	if !accepted {
		return nil
	}
	s.sent = text
	_, err := writeMarker(ctx, s.catalog.pool, scan.marker)
	return err
}

// offer makes a scan the pending one, unless another still is.
func (s *scanner) offer(scan *pendingScan) (accepted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.overdue = s.pending != nil
	if s.overdue {
		return false
	}
	s.pending = scan
	return true
}

// take returns the pending scan if it has this marker, and else nil.
func (s *scanner) take(marker string) (scan *pendingScan, overdue bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending == nil || s.pending.marker != marker {
		return nil, false
	}
	scan, overdue = s.pending, s.overdue
	s.pending = nil
	s.overdue = false
	return scan, overdue
}

// applyAt is called by the stream at each marker, which may be another copy's or an earlier run's.
func (s *scanner) applyAt(h change.Handler, marker string, tables *tracker.Tracker) error {
	scan, overdue := s.take(marker)
	if scan == nil {
		return nil
	}
	whole, err := tables.ApplyScan(h, scan.found, scan.refusals)
	if whole {
		h.CatalogScanned()
	}
	if overdue || !whole {
		s.catalog.requestScan()
	}
	return err
}
