package source

import (
	"context"
	"time"

	"instep/internal/mysql/binlog"
	"instep/internal/mysql/source/rows"
	"instep/internal/mysql/source/tracker"
	"instep/internal/replicate/contract"
)

// Follow implements contract.Source.
func (s *Source) Follow(ctx context.Context, resume contract.Resume) (contract.Stream, contract.Start, error) {
	if err := s.preflight.requireReady(ctx); err != nil {
		return nil, contract.Start{}, err
	}
	collations, err := s.server.Collations(ctx)
	if err != nil {
		return nil, contract.Start{}, err
	}
	origin, err := s.log.findOrigin(ctx, resume)
	if err != nil {
		return nil, contract.Start{}, err
	}
	progress, err := newProgress(s.server, origin)
	if err != nil {
		return nil, contract.Start{}, err
	}
	scanner := &scanner{server: s.server, catalog: s.catalog, preflight: s.preflight, requests: make(chan struct{}, 1)}
	tables := tracker.New(s.catalog.Scope, s.server.Charsets, scanner.request)
	if err := tables.Restore(resume.Tables, resume.Position == nil || origin.gap != ""); err != nil {
		return nil, contract.Start{}, err
	}
	first, err := scanner.scan(ctx, tables.Names())
	if err != nil {
		return nil, contract.Start{}, err
	}
	progress.seekUntil = first.found.From
	if err := s.lock.expireWhenIdle(ctx); err != nil {
		return nil, contract.Start{}, err
	}
	start := contract.Start{Gap: origin.gap, Failover: origin.failover, Tables: first.found.Tables.Definitions()}

	st := &stream{log: s.log, tables: tables, progress: progress, scanner: scanner, block: &block{}}
	st.ctx, st.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	st.ahead = newReadAhead(st.ctx, s.log)
	st.rows = rows.NewRouter(st.ctx, s.catalog.Scope, tables, s.server.Charsets, collations)
	st.xa = xaBuffer{prepared: origin.bookmark.Prepared}
	st.statements = statementRouter{
		log: s.log, scope: s.catalog.Scope, tables: tables, rows: st.rows,
		lexer: tracker.Lexer{MariaDB: s.server.MariaDB, Charsets: s.server.Charsets, Collations: collations},
	}
	st.goRun(func() error { return s.log.listen(st.ctx, origin.from, st.ahead) })
	st.goRun(func() error { return scanner.run(st.ctx, first, st.ahead.wakeStream) })
	// The probes keep the lock's session alive, and notice its loss.
	st.goRun(func() error { return progress.keepProbing(st.ctx, s.lock.session) })
	s.stream.Store(st)
	return st, start, nil
}

// origin is where a stream begins.
type origin struct {
	from     binlog.Start
	bookmark bookmark
	// order and complete are as in progress, and now is the server's time.
	order         uint64
	complete, now time.Time
	// gap and failover are as in contract.Start.
	gap      string
	failover bool
}

// findOrigin goes on from the copy's position if the log still has it, and else from the present.
func (l binaryLog) findOrigin(ctx context.Context, resume contract.Resume) (o origin, err error) {
	o.order = orderStride
	o.now, err = l.server.Clock(ctx, l.server.DB)
	if err != nil {
		return o, err
	}
	if p := resume.Position; p != nil {
		o.order = p.Order
		o.complete = p.Time
		o.bookmark, err = decodeBookmark(*p)
		if err != nil {
			return o, err
		}
		o.from, o.gap, err = l.locate(ctx, o.bookmark)
		if err != nil {
			return o, err
		}
	}
	if resume.Written != nil {
		if err := l.checkLeadsTo(ctx, *resume.Written); err != nil {
			return o, err
		}
	}
	switch {
	case resume.Position == nil || o.gap != "":
		o.bookmark, err = l.present(ctx)
		o.from = binlog.Start{Position: o.bookmark.Position}
		o.complete = o.now
		if o.gap != "" {
			o.order += gapStride
		}
	case o.from.After != nil:
		o.failover = o.bookmark.Server != l.server.ID
		if o.failover {
			resume.Tell("the source is another server now; going on by GTID")
		}
		o.bookmark.Server = l.server.ID
		o.bookmark.Position = binlog.Position{}
		o.bookmark.FileCreated = 0
		o.bookmark.Seeking = true
	}
	return o, err
}
