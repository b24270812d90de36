package source

import (
	"context"
	"errors"
	"math"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/mysql/binlog"
	"instep/internal/mysql/syntax"
)

// listen is binlog.Listen from any position. A request for the log has 32 bits for the offset, and
// one large transaction takes a file past that.
func (s *Source) listen(ctx context.Context, from binlog.Start, listener binlog.Listener) error {
	if from.Position.Offset > math.MaxUint32 {
		return s.listenFromTop(ctx, from.Position, listener)
	}
	return binlog.Listen(ctx, s.db, from, listener)
}

// listenFromTop gets to a position by reading all of its file.
func (s *Source) listenFromTop(ctx context.Context, from binlog.Position, listener binlog.Listener) error {
	return binlog.Listen(ctx, s.db, binlog.Start{Position: binlog.Position{File: from.File}}, skipper{listener, from})
}

// skipper passes on what the server would have sent from a position.
type skipper struct {
	binlog.Listener
	from binlog.Position
}

func (s skipper) Event(e binlog.Event) error {
	if !s.from.Before(e.End) {
		if e.Type != replication.FORMAT_DESCRIPTION_EVENT {
			return nil
		}
		e.End = s.from
	}
	return s.Listener.Event(e)
}

func (s skipper) Reached(at binlog.Position) {
	if !at.Before(s.from) {
		s.Listener.Reached(at)
	}
}

var errEnough = errors.New("enough of the log has been read")

// readSome passes on the events that the stream would get, until each returns errEnough.
func (s *Source) readSome(ctx context.Context, from binlog.Start, each func(binlog.Event) error) error {
	if err := s.listen(ctx, from, passing{s, each}); !errors.Is(err, errEnough) {
		return err
	}
	return nil
}

// passing gives a function the events that the stream would get.
type passing struct {
	source *Source
	each   func(binlog.Event) error
}

func (p passing) Wants(table syntax.Name) bool { return p.source.hears(table) }
func (p passing) Event(e binlog.Event) error   { return p.each(e) }
func (p passing) Reached(binlog.Position)      {}
