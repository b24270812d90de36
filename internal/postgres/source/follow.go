package source

import (
	"context"
	"fmt"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/postgres/announce"
	"instep/internal/postgres/source/pgoutput"
	"instep/internal/postgres/source/tracker"
	"instep/internal/replicate/contract"
)

// Follow implements contract.Source. It changes nothing on a server whose history does not lead to the copy.
func (s *Source) Follow(ctx context.Context, resume contract.Resume) (_ contract.Stream, start contract.Start, err error) {
	if problem := outdated(s.version); problem != "" {
		return nil, start, contract.Fatalf("%s\n  update the source", problem)
	}
	if s.stream != nil { // an earlier attempt has used up the session
		s.unlock()
		if err := s.Lock(ctx); err != nil {
			return nil, start, err
		}
	}
	now, err := s.slot.readServer(ctx)
	if err != nil {
		return nil, start, err
	}
	start.Tables, err = s.Tables(ctx)
	if err != nil {
		return nil, start, err
	}
	stored, err := s.checkNotRewound(ctx, now, resume, start.Tables)
	if err != nil {
		return nil, start, err
	}
	start.Failover = resume.Position != nil && stored.Timeline != now.history.Timeline

	in, notice, err := install(ctx, s.pool)
	if err != nil {
		return nil, start, fmt.Errorf("cannot install the event triggers: %w", err)
	}
	if notice != "" {
		resume.Tell(notice)
	}
	now.history.Publications, err = s.publications.ensure(ctx, in, s.version)
	if err != nil {
		return nil, start, err
	}

	var from change.Position
	if resume.Position != nil {
		start.Gap = s.slot.gap(now, stored, resume.Position)
		if start.Gap == "" {
			from = *resume.Position
			now.history.Last = stored.Last
		}
	}
	if err := s.startStream(ctx, resume, now, from, in); err != nil {
		return nil, start, err
	}
	return s.stream, start, nil
}

// checkNotRewound returns the history of the copy's position, if it has one.
func (s *Source) checkNotRewound(ctx context.Context, now serverState, resume contract.Resume, tables []change.Definition) (history, error) {
	var stored history
	var err error
	if resume.Position != nil {
		stored, err = s.slot.checkHistory(ctx, now, resume.Position)
		if err != nil {
			return stored, err
		}
		if err := checkColumns(resume.Tables, tables); err != nil {
			return stored, err
		}
	}
	if resume.Written != nil {
		_, err = s.slot.checkHistory(ctx, now, resume.Written)
	}
	return stored, err
}

// startStream sets s.stream. From the zero position, it begins at the present with a new slot.
func (s *Source) startStream(ctx context.Context, resume contract.Resume, now serverState, from change.Position, in announce.Installation) error {
	fresh := from.Order == 0
	if fresh {
		var err error
		from, err = s.slot.create(ctx, resume.Tell)
		if err != nil {
			return err
		}
		now.confirmed = from.Order
	}
	if err := s.slot.allowFailover(ctx); err != nil {
		return err
	}
	lineage, err := announce.ReadLineage(ctx, s.pool)
	if err != nil {
		return err
	}
	tables, err := tracker.New(tracker.Config{
		Reader: s.catalog.reader, Installation: in, Lineage: lineage, Wants: s.catalog.wants, RequestScan: s.catalog.requestScan,
	}, resume.Tables, fresh)
	if err != nil {
		return err
	}
	charset, err := readCharset(ctx, s.pool)
	if err != nil {
		return err
	}
	conn, err := s.startReplication(ctx, charset)
	if err != nil {
		return err
	}
	s.stream = &stream{
		address: s.slot.address, conn: conn, tables: tables,
		progress: &progress{history: now.history, order: from.Order, complete: from.Time, nearXID: now.nextXID},
		rows:     rowRouter{catalog: s.catalog, tables: tables, charset: charset, relations: map[uint32]*relation{}},
		scanner:  &scanner{catalog: s.catalog, publications: s.publications, installation: in, due: true},
	}
	return s.stream.start(ctx, now.confirmed, s.pool)
}

// startReplication has the server send its text as it is stored, unless the charset is nil.
func (s *Source) startReplication(ctx context.Context, charset *charset) (*pgoutput.Conn, error) {
	publications := s.publications.names
	if charset != nil {
		var err error
		publications, err = charset.encode(ctx, publications)
		if err != nil {
			return nil, err
		}
		_, err = s.slot.session.Exec(ctx, "SET client_encoding = "+postgres.Literal(charset.name)).ReadAll()
		if err != nil {
			return nil, err
		}
	}
	return pgoutput.Start(ctx, s.slot.session, s.slot.name, publications)
}
