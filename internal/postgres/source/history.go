package source

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// history is the note in a position: which WAL it is in, and how to know that WAL again.
type history struct {
	System   string `json:"system"`
	Timeline int32  `json:"timeline"`
	Database uint32 `json:"database"`
	// Publications are read as of each change, so a slot cannot go on with others.
	Publications []uint32 `json:"publications"`
	// Last is the last transaction before the position.
	Last transaction `json:"last"`
}

// transaction tells a commit from any other that a restored server may have at the same LSN.
type transaction struct {
	LSN    uint64 `json:"lsn"`
	Micros int64  `json:"micros"`
	XID    uint64 `json:"xid"` // with its epoch
}

// serverState is the present state of the WAL and of our slot.
type serverState struct {
	history      history
	end, nextXID uint64
	slotExists   bool
	slotLost     bool
	confirmed    uint64
}

//go:embed sql/server.sql
var serverSQL string

// readServer fails if the server's settings allow no stream.
func (s *slot) readServer(ctx context.Context) (serverState, error) {
	id, err := pglogrepl.IdentifySystem(ctx, s.session)
	if err != nil {
		return serverState{}, err
	}
	now := serverState{history: history{System: id.SystemID, Timeline: id.Timeline}, end: uint64(id.XLogPos)}
	var level, standbys string
	row := s.pool.QueryRow(ctx, serverSQL, s.name)
	err = row.Scan(&level, &standbys, &now.history.Database, &now.nextXID, &now.slotExists, &now.slotLost, &now.confirmed)
	switch {
	case err != nil:
		return now, err
	case level != "logical":
		return now, contract.Fatalf("wal_level is %s on %s\n  set it to logical and restart the server", level, s.address)
	case takesAnyStandby(standbys):
		return now, contract.Fatal{Err: errAnyStandby}
	}
	return now, nil
}

// checkHistory looks for the signs of a restored source that need no reading of its WAL. Postgres
// itself would skip ahead without a word.
func (s *slot) checkHistory(ctx context.Context, now serverState, at *change.Position) (stored history, err error) {
	if err := json.Unmarshal(at.Note, &stored); err != nil {
		return stored, contract.Fatalf("its position is not one in a Postgres log: %w", err)
	}
	switch {
	case stored.System != now.history.System || stored.Database != now.history.Database:
		return stored, rewindf("the source is another server or database than the one that the copy followed")
	case at.Order > now.end:
		return stored, rewindf("the copy is at %s, and the source's log ends at %s", at.Text, pglogrepl.LSN(now.end))
	case stored.Last.XID >= now.nextXID && !now.slotExists:
		return stored, rewindf("the copy has transaction %d, and the source has reached only %d", stored.Last.XID, now.nextXID)
	case stored.Timeline == now.history.Timeline:
		return stored, nil
	}
	forks := ""
	if now.history.Timeline > 1 {
		file, err := pglogrepl.TimelineHistory(ctx, s.session, now.history.Timeline)
		if err != nil {
			return stored, err
		}
		forks = string(file.Content)
	}
	if forkOf(forks, stored.Timeline) < at.Order {
		return stored, rewindf("the source left timeline %d before the copy's position %s", stored.Timeline, at.Text)
	}
	return stored, nil
}

// checkColumns finds a restored source by its tables: a column's number is never given back.
func checkColumns(stored, present []change.Definition) error {
	last := map[schema.TableID]schema.ColumnID{}
	for _, d := range present {
		last[d.Table.ID] = d.Table.LastID
	}
	for _, d := range stored {
		if id, ok := last[d.Table.ID]; ok && id < d.Table.LastID {
			return rewindf("the copy has seen columns of %s that the source has never had", d.Table.Name)
		}
	}
	return nil
}

func rewindf(format string, args ...any) error {
	return contract.Rewind{Why: fmt.Sprintf(format, args...)}
}

// forkOf reads from a timeline's history file where it left an earlier one, or returns 0.
func forkOf(file string, timeline int32) uint64 {
	for line := range strings.Lines(file) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == fmt.Sprint(timeline) {
			fork, _ := pglogrepl.ParseLSN(fields[1]) // 0 if it is not one
			return uint64(fork)
		}
	}
	return 0
}

// gap says why the slot no longer holds all that follows a position, or returns "".
func (s *slot) gap(now serverState, stored history, at *change.Position) string {
	switch {
	case !now.slotExists:
		return "the source has no slot " + s.name
	case now.slotLost:
		return "the source has discarded log that the slot " + s.name + " needed (see max_slot_wal_keep_size)"
	case now.confirmed > at.Order:
		return fmt.Sprintf("the copy is at %s, and the source has kept its log only from %s, as if the copy was restored",
			at.Text, pglogrepl.LSN(now.confirmed))
	case !slices.Equal(now.history.Publications, stored.Publications):
		return "the publications have changed"
	}
	return ""
}
