package source

import (
	"context"
	"errors"
	"math"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/mysql/binlog"
	"instep/internal/mysql/source/catalog"
	"instep/internal/mysql/source/server"
	"instep/internal/mysql/syntax"
)

// binaryLog reads the server's log, and finds positions in it. See also position.go.
type binaryLog struct{ server *server.Server }

// wants reports whether the stream needs a table's rows. Any table may be a parent, even one that is
// named like another tool's, or be renamed before its rows are handled. On MariaDB a shadow is the
// children's parent for as long as its RENAME has to wait.
func (l binaryLog) wants(table syntax.Name) bool {
	return l.server.MariaDB || !catalog.IsApplyTable(table.Name)
}

// listen is binlog.Listen from any position. A request for the log has 32 bits for the offset, and
// one large transaction takes a file past that.
func (l binaryLog) listen(ctx context.Context, from binlog.Start, listener binlog.Listener) error {
	if from.Position.Offset > math.MaxUint32 {
		return l.listenFromTop(ctx, from.Position, listener)
	}
	return binlog.Listen(ctx, l.server.DB, from, listener)
}

// listenFromTop gets to a position by reading all of its file.
func (l binaryLog) listenFromTop(ctx context.Context, from binlog.Position, listener binlog.Listener) error {
	return binlog.Listen(ctx, l.server.DB, binlog.Start{Position: binlog.Position{File: from.File}}, skipper{listener, from})
}

// skipper passes on what the server would have sent from a position.
type skipper struct {
	next binlog.Listener
	from binlog.Position
}

func (s skipper) Wants(table syntax.Name) bool { return s.next.Wants(table) }

func (s skipper) Event(e binlog.Event) error {
	if !s.from.Before(e.End) {
		if e.Type != replication.FORMAT_DESCRIPTION_EVENT {
			return nil
		}
		e.End = s.from
	}
	return s.next.Event(e)
}

func (s skipper) Reached(at binlog.Position) {
	if !at.Before(s.from) {
		s.next.Reached(at)
	}
}

var errEnough = errors.New("enough of the log has been read")

// readSome passes on the events that the stream would get, until each returns errEnough.
func (l binaryLog) readSome(ctx context.Context, from binlog.Start, each func(binlog.Event) error) error {
	err := l.listen(ctx, from, eachEvent{l, each})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// eachEvent is the listener of a reader that needs no position but its events' own.
type eachEvent struct {
	log  binaryLog
	each func(binlog.Event) error
}

func (l eachEvent) Wants(table syntax.Name) bool { return l.log.wants(table) }
func (l eachEvent) Event(e binlog.Event) error   { return l.each(e) }
func (l eachEvent) Reached(binlog.Position)      {}

// fileCreated has the server start sending its log, and returns when the first file was begun.
func (l binaryLog) fileCreated(ctx context.Context, from binlog.Start) (created uint32, err error) {
	err = l.readSome(ctx, from, func(e binlog.Event) error {
		if e.Type != replication.FORMAT_DESCRIPTION_EVENT {
			return nil
		}
		created = e.Time()
		return errEnough
	})
	return created, err
}
