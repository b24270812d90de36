package source

import (
	"context"
	"fmt"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/shape"
	"instep/internal/replicate"
)

// Follow implements replicate.Source.
func (s *Source) Follow(ctx context.Context, resume replicate.Resume) (replicate.Stream, replicate.Start, error) {
	var start replicate.Start
	if err := s.requireReady(ctx); err != nil {
		return nil, start, err
	}
	st, from, err := s.newStream(ctx, resume, &start)
	if err != nil {
		return nil, start, err
	}
	first, err := s.survey(ctx, st.tables.names())
	if err != nil {
		return nil, start, err
	}
	if err := mysql.Run(ctx, s.lock, fmt.Sprintf("SET wait_timeout = %.0f", lockIdle.Seconds())); err != nil {
		return nil, start, err
	}
	start.Tables, st.seekUntil = first.definitions(), first.from
	st.run(ctx, from, first)
	s.stream.Store(st)
	return st, start, nil
}

func (s *Source) newStream(ctx context.Context, resume replicate.Resume, start *replicate.Start) (st *stream, from binlog.Start, err error) {
	st = &stream{source: s, order: orderStride, layouts: map[uint64]*layout{}, inbox: newInbox(), nudges: make(chan struct{}, 1)}
	st.row.encoder.Charsets = s.charsets
	st.collations, err = s.collations(ctx)
	if err != nil {
		return nil, from, err
	}
	st.now, err = s.clock(ctx, s.db)
	if err != nil {
		return nil, from, err
	}
	if p := resume.Position; p != nil {
		st.place, err = decodePlace(*p)
		if err == nil {
			from, start.Gap, err = s.resumeAt(ctx, st.place)
		}
		st.order, st.complete = p.Order, p.Time
		if err != nil {
			return nil, from, err
		}
	}
	if resume.Written != nil {
		if err := s.checkLeadsTo(ctx, *resume.Written); err != nil {
			return nil, from, err
		}
	}
	switch {
	case resume.Position == nil || start.Gap != "":
		st.place, err = s.present(ctx)
		if err != nil {
			return nil, from, err
		}
		from, st.complete = (binlog.Start{Position: st.place.Position}), st.now
		if start.Gap != "" {
			st.order += gapStride
		}
	case from.After != nil:
		start.Failover = st.place.Server != s.server
		if start.Failover {
			resume.Tell("the source is another server now; going on by GTID")
		}
		st.place.Server = s.server
		st.place.Position = binlog.Position{}
		st.place.Born = 0
		st.place.Seeking = true
	}
	st.gtids, err = binlog.ParseGTIDs(s.db, st.place.GTIDs)
	if err != nil {
		return nil, from, err
	}
	return st, from, st.tables.restore(resume.Tables, resume.Position == nil || start.Gap != "")
}

// collations gives the character set of each collation's id.
func (s *Source) collations(ctx context.Context) (map[int]string, error) {
	view := "collations"
	if s.maria && s.db.Version >= 101001 {
		view = "collation_character_set_applicability"
	}
	rows, err := s.db.Query(ctx, "SELECT id, character_set_name FROM information_schema."+view)
	charsets := map[int]string{}
	for _, row := range rows {
		charsets[int(row.Int(0))] = shape.Charset(row.Text(1))
	}
	return charsets, err
}

func (s *Source) requireReady(ctx context.Context) error {
	findings, _, err := s.readiness(ctx)
	var problems []string
	for _, f := range findings {
		if f.Problem != "" && !f.Optional {
			problems = append(problems, "\n  "+f.Problem+"; to mend it: "+f.Remedy())
		}
	}
	if err == nil && problems != nil {
		return replicate.Fatalf("cannot follow %s:%s", s.Address, strings.Join(problems, ""))
	}
	return err
}
