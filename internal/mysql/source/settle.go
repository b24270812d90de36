package source

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/schema"
	"instep/internal/wait"
)

// settler remembers up to where readers are known to see the log. A transaction is logged, and sent,
// before they do: with semi-synchronous replication, for as long as a replica takes to answer.
type settler struct {
	mu      sync.Mutex
	visible binlog.Position
}

func (t *settler) raise(to binlog.Position) binlog.Position {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.visible.Before(to) {
		t.visible = to
	}
	return t.visible
}

// Settle implements replicate.Source. A transaction that is still open will be logged later, and in
// full, so only those that are committing matter.
func (s *Source) Settle(ctx context.Context, _ schema.TableID, waiting func(string)) error {
	_, err := s.settle(ctx, waiting)
	return err
}

// settle returns the end of the log, once readers see all that is before it.
func (s *Source) settle(ctx context.Context, waiting func(string)) (binlog.Position, error) {
	const patience = 2 * time.Second
	end, err := binlog.End(ctx, s.db)
	if err != nil || !s.settler.raise(binlog.Position{}).Before(end) {
		return end, err
	}
	var committers []int64
	for began := time.Now(); ; {
		whom := "a commit"
		var settled bool
		if s.maria {
			var at binlog.Position
			at, err = snapshotPosition(ctx, s.db)
			settled = !at.Before(end)
		} else if committers, err = s.committers(ctx, committers); len(committers) > 0 {
			whom = fmt.Sprintf("the commit of connection %d", committers[0])
		} else {
			settled = true
		}
		if err != nil {
			return end, err
		} else if settled {
			s.settler.raise(end)
			return end, nil
		}
		if waiting != nil && time.Since(began) > patience {
			waiting(whom)
			waiting = nil
		}
		// A busy session is nearly always committing, so it takes many looks to catch each between two commits.
		if err := wait.Sleep(ctx, min(time.Millisecond+time.Since(began)/32, 100*time.Millisecond)); err != nil {
			return end, err
		}
	}
}

// committers lists the sessions that may be between the log and their commit: all, or those of an
// earlier list. MySQL has no cheaper way to tell that works without GTIDs and without writing.
func (s *Source) committers(ctx context.Context, among []int64) ([]int64, error) {
	rows, err := s.db.Query(ctx, "SELECT id FROM information_schema.processlist WHERE command NOT IN ('Sleep', 'Binlog Dump', 'Binlog Dump GTID') "+
		"AND (state LIKE '%handler commit%' OR state LIKE '%semi-sync ACK%' OR state = 'query end' OR info LIKE 'XA COMMIT%')")
	var ids []int64
	for _, row := range rows {
		if among == nil || slices.Contains(among, row.Int(0)) {
			ids = append(ids, row.Int(0))
		}
	}
	return ids, err
}

// snapshotPosition is up to where MariaDB's session sees the log: its snapshot's, or else the last commit's.
func snapshotPosition(ctx context.Context, q mysql.Querier) (at binlog.Position, err error) {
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
