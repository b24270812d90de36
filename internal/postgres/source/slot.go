package source

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/replicate"
	"instep/internal/schema"
	"instep/internal/wait"
)

// history is the note in a position: which log it is in, and how to know that log again.
type history struct {
	System   string `json:"system"`
	Timeline int32  `json:"timeline"`
	Database uint32 `json:"database"`
	// Publications are read as of each change, so a slot cannot go on with others.
	Publications []uint32 `json:"publications"`
	// Last is the last transaction before the position.
	Last witness `json:"last"`
}

type witness struct {
	LSN    uint64 `json:"lsn"`
	Micros int64  `json:"micros"`
	XID    uint64 `json:"xid"` // with its epoch
}

// server is the state of the log and of our slot.
type server struct {
	history
	end, nextXID uint64
	slotExists   bool
	slotLost     bool
	confirmed    uint64
}

func (s *Source) publicationOIDs(ctx context.Context, names []string) ([]uint32, error) {
	rows, _ := s.pool.Query(ctx, "SELECT oid FROM pg_publication WHERE pubname = ANY ($1) ORDER BY oid", names) // CollectRows has the error
	return pgx.CollectRows(rows, pgx.RowTo[uint32])
}

func (s *Source) readServer(ctx context.Context) (server, error) {
	id, err := pglogrepl.IdentifySystem(ctx, s.walsender)
	if err != nil {
		return server{}, err
	}
	now := server{history: history{System: id.SystemID, Timeline: id.Timeline}, end: uint64(id.XLogPos)}
	var level, standbys string
	err = s.pool.QueryRow(ctx, `
		SELECT current_setting('wal_level'), current_setting('synchronous_standby_names'), (SELECT oid FROM pg_database WHERE datname = current_database()),
		  pg_snapshot_xmax(pg_current_snapshot())::text::int8, s.slot_name IS NOT NULL,
		  coalesce(s.wal_status = 'lost' OR to_jsonb(s)->>'invalidation_reason' IS NOT NULL, false), coalesce(s.confirmed_flush_lsn - '0/0', 0)::int8
		FROM (SELECT) one LEFT JOIN pg_replication_slots s ON s.slot_name = $1`, s.name,
	).Scan(&level, &standbys, &now.Database, &now.nextXID, &now.slotExists, &now.slotLost, &now.confirmed)
	if err == nil && level != "logical" {
		err = replicate.Fatalf("wal_level is %s on %s\n  set it to logical and restart the server", level, s.Address)
	} else if err == nil && takesAnyStandby(standbys) {
		err = replicate.Fatal{Err: errAnyStandby}
	}
	return now, err
}

// Follow implements replicate.Source.
func (s *Source) Follow(ctx context.Context, resume replicate.Resume) (_ replicate.Stream, start replicate.Start, err error) {
	if problem := s.outdated(); problem != "" {
		return nil, start, replicate.Fatalf("%s\n  update the source", problem)
	}
	if s.stream != nil { // an earlier attempt has used up the session
		s.unlock()
		if err := s.Lock(ctx); err != nil {
			return nil, start, err
		}
	}
	now, err := s.readServer(ctx)
	if err != nil {
		return nil, start, err
	}
	start.Tables, err = s.Tables(ctx)
	if err != nil {
		return nil, start, err
	}
	var stored history
	if resume.Position != nil {
		stored, err = s.checkHistory(ctx, now, resume.Position)
		if err != nil {
			return nil, start, err
		}
		if err := checkColumns(resume.Tables, start.Tables); err != nil {
			return nil, start, err
		}
		start.Failover = stored.Timeline != now.Timeline
	}
	if resume.Written != nil {
		if _, err := s.checkHistory(ctx, now, resume.Written); err != nil {
			return nil, start, err
		}
	}
	in, notice, err := s.install(ctx)
	if err != nil {
		return nil, start, fmt.Errorf("cannot install the event triggers: %w", err)
	}
	if notice != "" {
		resume.Tell(notice)
	}
	now.Publications, err = s.ensurePublications(ctx, in)
	if err != nil {
		return nil, start, err
	}
	from := change.Position{}
	if resume.Position != nil {
		start.Gap = s.gap(now, stored, resume.Position)
		if start.Gap == "" {
			from, now.Last = *resume.Position, stored.Last
		}
	}
	fresh := from.Order == 0
	if fresh {
		from, err = s.createSlot(ctx, resume.Tell)
		if err != nil {
			return nil, start, err
		}
		now.confirmed = from.Order
	}
	swaps, err := readLineage(ctx, s.pool)
	if err != nil {
		return nil, start, err
	}
	definitions, err := newDefinitions(s, in, swaps, resume.Tables, fresh)
	if err != nil {
		return nil, start, err
	}
	s.stream, err = s.openStream(ctx, now, from, definitions)
	if err != nil {
		return nil, start, err
	}
	if err := s.stream.replay(ctx, now.confirmed); err != nil {
		return nil, start, err
	}
	s.stream.watch()
	return s.stream, start, nil
}

// checkHistory looks for the signs of a restored source that need no reading of its log. Postgres
// itself would skip ahead without a word.
func (s *Source) checkHistory(ctx context.Context, now server, at *change.Position) (stored history, err error) {
	if err := json.Unmarshal(at.Note, &stored); err != nil {
		return stored, replicate.Fatalf("its position is not one in a Postgres log: %w", err)
	}
	switch {
	case stored.System != now.System || stored.Database != now.Database:
		return stored, rewindf("the source is another server or database than the one that the copy followed")
	case at.Order > now.end:
		return stored, rewindf("the copy is at %s, and the source's log ends at %s", at.Text, pglogrepl.LSN(now.end))
	case stored.Last.XID >= now.nextXID && !now.slotExists:
		return stored, rewindf("the copy has transaction %d, and the source has reached only %d", stored.Last.XID, now.nextXID)
	case stored.Timeline == now.Timeline:
		return stored, nil
	}
	forks := ""
	if now.Timeline > 1 {
		file, err := pglogrepl.TimelineHistory(ctx, s.walsender, now.Timeline)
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
	return replicate.Rewind{Why: fmt.Sprintf(format, args...)}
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

// gap says why the log no longer holds all that follows a position, or returns "".
func (s *Source) gap(now server, stored history, at *change.Position) string {
	switch {
	case !now.slotExists:
		return "the source has no slot " + s.name
	case now.slotLost:
		return "the source has discarded log that the slot " + s.name + " needed (see max_slot_wal_keep_size)"
	case now.confirmed > at.Order:
		return fmt.Sprintf("the copy is at %s, and the source has kept its log only from %s, as if the copy was restored", at.Text, pglogrepl.LSN(now.confirmed))
	case !slices.Equal(now.Publications, stored.Publications):
		return "the publications have changed"
	}
	return ""
}

func (s *Source) ensurePublications(ctx context.Context, in installation) ([]uint32, error) {
	if err := s.dropOutdatedPublication(ctx, in); err != nil {
		return nil, err
	}
	for _, name := range s.publications() {
		oids, err := s.publicationOIDs(ctx, []string{name})
		switch {
		case err != nil:
			return nil, err
		case len(oids) > 0:
		case !s.ownPublication():
			return nil, replicate.Fatalf("the source has no publication %s\n  create it, or take it out of publications", name)
		default:
			if err := s.publish(ctx, in, createPublication, 0); err != nil {
				return nil, refused(fmt.Errorf("cannot create the publication %s: %w", name, err))
			}
		}
	}
	return s.publicationOIDs(ctx, s.publications())
}

func (s *Source) dropSlot(ctx context.Context) (bool, error) {
	for deadline := time.Now().Add(lockPatience); ; {
		tag, err := s.pool.Exec(ctx, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1", s.name)
		if err == nil {
			return tag.RowsAffected() > 0, nil
		}
		if postgres.Code(err) != postgres.ObjectInUse || time.Now().After(deadline) {
			return false, fmt.Errorf("cannot drop the slot %s: %w", s.name, err)
		}
		if err := wait.Sleep(ctx, 20*time.Millisecond); err != nil {
			return false, err
		}
	}
}

func (s *Source) createSlot(ctx context.Context, tell func(string)) (from change.Position, err error) {
	if _, err := s.dropSlot(ctx); err != nil {
		return from, err
	}
	if err := s.pool.QueryRow(ctx, "SELECT clock_timestamp()").Scan(&from.Time); err != nil {
		return from, err
	}
	defer time.AfterFunc(2*time.Second, func() { tell("the new slot waits for the source's open transactions to end") }).Stop()
	results, err := s.walsender.Exec(ctx, "CREATE_REPLICATION_SLOT "+s.name+" LOGICAL pgoutput (SNAPSHOT 'nothing')").ReadAll()
	if err != nil {
		return from, fmt.Errorf("cannot create the slot %s: %w", s.name, err)
	}
	point, err := pglogrepl.ParseLSN(string(results[0].Rows[0][1]))
	from.Order = uint64(point)
	return from, err
}
