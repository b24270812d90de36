package source

import (
	"bytes"
	"context"
	"sync"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/mysql/binlog"
	"instep/internal/mysql/syntax"
)

// blockSize bounds how far the log is read ahead of the copy.
const blockSize = 2 << 20

// event is one of the log, or with no type the news that the log has nothing before its end.
type event struct {
	kind         replication.EventType
	time, server uint32
	body         []byte
	end          binlog.Position
	// private says that a statement used something that only its session has, such as a temporary table.
	private bool
	// table describes the rows that follow a table's map. It is nil if the map cannot be parsed.
	table *replication.TableMapEvent
}

// block is events, and the memory of their bodies.
type block struct {
	events []event
	bodies []byte
	size   int
}

func (b *block) add(e event) {
	const overhead = 80
	if len(e.body) > cap(b.bodies)-len(b.bodies) {
		b.bodies = make([]byte, 0, max(len(e.body), min(2*cap(b.bodies)+4096, blockSize)))
	}
	b.bodies = append(b.bodies, e.body...)
	e.body = b.bodies[len(b.bodies)-len(e.body):]
	b.events, b.size = append(b.events, e), b.size+overhead+len(e.body)
}

func (b *block) reset() {
	clear(b.events)
	b.events, b.bodies, b.size = b.events[:0], b.bodies[:0], 0
	if cap(b.bodies) > 2*blockSize {
		b.bodies = nil
	}
}

// mostMaps bounds the maps that are remembered.
const mostMaps = 4096

// mapParser parses tables' maps. Each transaction repeats them, so it keeps those that it has met.
type mapParser struct {
	binlog.Parser
	source *Source
	format binlog.Event // the last format description
	known  map[string]*replication.TableMapEvent
}

func newMapParser(s *Source) *mapParser {
	return &mapParser{Parser: binlog.NewParser(s.db), source: s, known: map[string]*replication.TableMapEvent{}}
}

// forget starts afresh. The parser too keeps every map, and a server never stops numbering new ones.
func (p *mapParser) forget() error {
	clear(p.known)
	p.Parser = binlog.NewParser(p.source.db)
	_, err := p.Parse(p.format)
	return err
}

// convert returns an event that still shares its body with the reader.
func (p *mapParser) convert(e binlog.Event) (event, error) {
	const flagsAt = 17
	converted := event{kind: e.Type, time: e.Time(), server: e.ServerID(), body: e.Body, end: e.End,
		private: uint16(e.Raw[flagsAt])&replication.LOG_EVENT_THREAD_SPECIFIC_F != 0}
	switch e.Type {
	case replication.FORMAT_DESCRIPTION_EVENT:
		p.format = binlog.Event{Type: e.Type, Raw: bytes.Clone(e.Raw)}
		return converted, p.forget()
	case replication.TABLE_MAP_EVENT:
		converted.table = p.known[string(e.Body)]
		if converted.table == nil {
			if len(p.known) == mostMaps {
				if err := p.forget(); err != nil {
					return converted, err
				}
			}
			parsed, err := p.Parse(e)
			if err != nil {
				return converted, err
			}
			converted.table = parsed.(*replication.TableMapEvent)
			p.known[string(e.Body)] = converted.table
		}
		converted.body = nil
	case replication.ROWS_QUERY_EVENT, replication.MARIADB_ANNOTATE_ROWS_EVENT:
		converted.body = nil
	default:
	}
	return converted, nil
}

// inbox passes the log from the goroutine that reads it to the stream. A transaction that fits in
// a block is handed over only when it is whole, so that a lost connection leaves none half done.
type inbox struct {
	parser  *mapParser
	ctx     context.Context
	at      binlog.Position
	between bool // the last event ended a transaction, or stood outside any

	mu      sync.Mutex
	filling *block
	ready   int // how many of its events may be taken
	arrived chan struct{}
	taken   chan struct{}
}

func newInbox() *inbox {
	return &inbox{filling: &block{}, between: true, arrived: make(chan struct{}, 1), taken: make(chan struct{}, 1)}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Wants implements binlog.Listener.
func (in *inbox) Wants(table syntax.Name) bool { return in.parser.source.hears(table) }

// Event implements binlog.Listener.
func (in *inbox) Event(e binlog.Event) error {
	converted, err := in.parser.convert(e)
	if err != nil {
		return err
	}
	switch e.Type {
	case replication.XID_EVENT, replication.XA_PREPARE_LOG_EVENT:
		in.between = true
	case replication.QUERY_EVENT, replication.MARIADB_QUERY_COMPRESSED_EVENT: // at worst, a transaction is handed over in parts
		in.between = !bytes.HasSuffix(e.Body, []byte("\x00BEGIN"))
	case replication.GTID_EVENT, replication.ANONYMOUS_GTID_EVENT, replication.GTID_TAGGED_LOG_EVENT, replication.MARIADB_GTID_EVENT:
		in.between = false
	default:
	}
	return in.put(converted)
}

// Reached implements binlog.Listener.
func (in *inbox) Reached(at binlog.Position) {
	if in.between && at != in.at {
		_ = in.put(event{end: at}) // the next read fails too
	}
}

func (in *inbox) put(e event) error {
	in.at = e.end
	in.mu.Lock()
	in.filling.add(e)
	full := in.filling.size >= blockSize
	if in.between || full && in.ready == 0 {
		in.ready = len(in.filling.events)
		signal(in.arrived)
	}
	in.mu.Unlock()
	if !full {
		return nil
	}
	select {
	case <-in.taken:
		return nil
	case <-in.ctx.Done():
		return in.ctx.Err()
	}
}

// take exchanges a block that has been handled for the events that are ready, if there are any.
func (in *inbox) take(spent *block) *block {
	spent.reset()
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.ready == 0 {
		return spent
	}
	b := in.filling
	for _, e := range b.events[in.ready:] {
		spent.add(e)
	}
	b.events = b.events[:in.ready]
	in.filling = spent
	in.ready = 0
	if b.size >= blockSize {
		signal(in.taken)
	}
	return b
}
