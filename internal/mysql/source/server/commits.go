package server

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/wait"
)

// watermark is a position that only moves forward.
type watermark struct {
	mu sync.Mutex
	at binlog.Position
}

func (w *watermark) get() binlog.Position {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.at
}

func (w *watermark) raise(to binlog.Position) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.at.Before(to) {
		w.at = to
	}
}

// Visible is up to where readers are known to see the log: the furthest that AwaitCommits has returned.
func (s *Server) Visible() binlog.Position { return s.visible.get() }

// AwaitCommits returns the end of the log, once readers see all that is before it. A transaction is
// logged, and sent, before they do: with semi-synchronous replication, for as long as a replica takes
// to answer. If waiting is not nil, it is told once whom a long wait is for.
func (s *Server) AwaitCommits(ctx context.Context, waiting func(whom string)) (binlog.Position, error) {
	const quietFor = 2 * time.Second
	end, err := binlog.End(ctx, s.DB)
	if err != nil || !s.Visible().Before(end) {
		return end, err
	}
	var committers []int64
	began := time.Now()
	for {
		var whom string
		whom, committers, err = s.committing(ctx, end, committers)
		if err != nil {
			return end, err
		}
		if whom == "" {
			s.visible.raise(end)
			return end, nil
		}
		if waiting != nil && time.Since(began) > quietFor {
			waiting(whom)
			waiting = nil
		}
		// A busy session is nearly always committing, so it takes many looks to catch each between two commits.
		if err := wait.Sleep(ctx, min(time.Millisecond+time.Since(began)/32, 100*time.Millisecond)); err != nil {
			return end, err
		}
	}
}

// committing names a commit that may be logged before a position and not yet visible, or returns "".
// On MySQL it also narrows down the sessions that the next look must find idle.
func (s *Server) committing(ctx context.Context, end binlog.Position, among []int64) (whom string, left []int64, err error) {
	if s.MariaDB {
		seen, err := SnapshotPosition(ctx, s.DB)
		if err != nil || !seen.Before(end) {
			return "", nil, err
		}
		return "a commit", nil, nil
	}
	left, err = s.committers(ctx, among)
	if err != nil || len(left) == 0 {
		return "", nil, err
	}
	return fmt.Sprintf("the commit of connection %d", left[0]), left, nil
}

// committers lists the sessions that may be between the log and their commit: all, or those of an
// earlier list. MySQL has no cheaper way to tell that works without GTIDs and without writing.
func (s *Server) committers(ctx context.Context, among []int64) ([]int64, error) {
	rows, err := s.DB.Query(ctx, "SELECT id FROM information_schema.processlist "+
		"WHERE command NOT IN ('Sleep', 'Binlog Dump', 'Binlog Dump GTID') "+
		"AND (state LIKE '%handler commit%' OR state LIKE '%semi-sync ACK%' OR state = 'query end' OR info LIKE 'XA COMMIT%')")
	var ids []int64
	for _, row := range rows {
		if among == nil || slices.Contains(among, row.Int(0)) {
			ids = append(ids, row.Int(0))
		}
	}
	return ids, err
}

// SnapshotPosition is up to where MariaDB's session sees the log: its snapshot's, or else the last commit's.
func SnapshotPosition(ctx context.Context, q mysql.Querier) (at binlog.Position, err error) {
	rows, err := q.Query(ctx, `SHOW SESSION STATUS LIKE 'binlog\_snapshot\_%'`)
	for _, row := range rows {
		if row.Text(0) == "Binlog_snapshot_file" {
			at.File = row.Text(1)
		} else {
			at.Offset = uint64(row.Int(1))
		}
	}
	return at, err
}
