package online

import (
	"context"

	"instep/internal/migrate/rebuild"
	"instep/internal/migrate/rebuild/keyreplay"
	"instep/internal/mysql/alter/capture"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/swap"
	"instep/internal/mysql/alter/throttle"
)

// shadows implements keyreplay.Shadow. It presents the rows of a group's tables as one sequence: see keys.go.
type shadows struct {
	group    *shadow.Group
	journal  *journal.Journal
	captures *capture.Set
	monitor  *throttle.Monitor
	swapper  *swap.Swapper
}

func (s *shadows) Size() rebuild.Size {
	size := rebuild.Size{MaxChunkRows: s.group.Tables[0].Mapping.MaxChunkRows()}
	for _, t := range s.group.Tables {
		size.Rows += t.Spec.Before.Rows
		size.MaxChunkRows = min(size.MaxChunkRows, t.Mapping.MaxChunkRows())
	}
	return size
}

func (s *shadows) Save(ctx context.Context, checkpoint rebuild.Checkpoint) error {
	return s.journal.SaveCheckpoint(ctx, s.group.Job.Run.ID, checkpoint)
}

func (s *shadows) Pressure(ctx context.Context) string { return s.monitor.Pressure(ctx) }

func (s *shadows) BuildIndexes(ctx context.Context) error { return s.group.BuildIndexes(ctx) }

func (s *shadows) Session(ctx context.Context) (keyreplay.Session, error) {
	tables, err := s.group.OpenSessions(ctx)
	if err != nil {
		return nil, err
	}
	return &session{group: s.group, captures: s.captures, tables: tables}, nil
}

func (s *shadows) Swap(ctx context.Context, drain func(keyreplay.Session) error) error {
	return s.swapper.Attempt(ctx, s.captures, func(tables shadow.Sessions) error {
		return drain(&session{group: s.group, captures: s.captures, tables: tables})
	})
}

func (s *shadows) Describe(ctx context.Context, key rebuild.Key) string {
	i, key := splitKey(key)
	t := s.group.Tables[i]
	if len(s.group.Tables) == 1 {
		return t.Describe(ctx, key)
	}
	return t.Describe(ctx, key) + " of " + t.Source().String()
}

// writeAudit implements keyreplay.Log and keyreplay.Counter, which find writes that were made with the binary log off.
type writeAudit struct {
	group    *shadow.Group
	captures *capture.Set
}

func (a writeAudit) Counter() keyreplay.Counter {
	if !a.captures.CanTally() {
		return nil
	}
	return a
}

func (a writeAudit) Locked(ctx context.Context, work func(keyreplay.Session) error) error {
	return swap.StopWriters(ctx, a.group, a.captures, func(tables shadow.Sessions) error {
		return work(&session{group: a.group, captures: a.captures, tables: tables})
	})
}

func (a writeAudit) Tally(ctx context.Context, locked keyreplay.Session) (keyreplay.Tally, error) {
	if locked.(*session).tables.Conn().TimedOut() {
		return 0, swap.TooSlow(a.group)
	}
	return a.captures.Tally(ctx)
}
