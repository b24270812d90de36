package source

import (
	"bytes"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/source/rows"
)

// event is one of the log, or with no type the word that the log has nothing before its end.
type event struct {
	kind         replication.EventType
	time, server uint32
	body         []byte
	end          binlog.Position
	// threadSpecific is as in binlog.Event.
	threadSpecific bool
	// table describes the rows that follow a table's map. It is nil if the map cannot be parsed.
	table *replication.TableMapEvent
}

// unknown reports whether the event is of a type that may hold rows, for all that can be told.
func (e *event) unknown() bool { return e.kind != 0 && !binlog.Known(e.kind) }

// mapParser parses tables' maps. Each transaction repeats them, so it keeps those that it has met.
type mapParser struct {
	db     *mysql.DB
	parser binlog.Parser
	format binlog.Event // the last format description
	known  map[string]*replication.TableMapEvent
}

func newMapParser(db *mysql.DB) *mapParser {
	return &mapParser{db: db, parser: binlog.NewParser(db), known: map[string]*replication.TableMapEvent{}}
}

// forget starts afresh. The parser too keeps every map, and a server never stops numbering new ones.
func (p *mapParser) forget() error {
	clear(p.known)
	p.parser = binlog.NewParser(p.db)
	_, err := p.parser.Parse(p.format)
	return err
}

// convert returns an event that still shares its body with the reader.
func (p *mapParser) convert(e binlog.Event) (converted event, err error) {
	converted = event{kind: e.Type, time: e.Time(), server: e.ServerID(), body: e.Body, end: e.End, threadSpecific: e.ThreadSpecific()}
	switch e.Type {
	case replication.FORMAT_DESCRIPTION_EVENT:
		p.format = binlog.Event{Type: e.Type, Raw: bytes.Clone(e.Raw)}
		err = p.forget()
	case replication.TABLE_MAP_EVENT:
		converted.table, err = p.tableMap(e)
		converted.body = nil
	case replication.ROWS_QUERY_EVENT, replication.MARIADB_ANNOTATE_ROWS_EVENT:
		converted.body = nil
	default:
	}
	return converted, err
}

// tableMap returns the same pointer for the same map, for as long as it remembers that.
func (p *mapParser) tableMap(e binlog.Event) (*replication.TableMapEvent, error) {
	if known := p.known[string(e.Body)]; known != nil {
		return known, nil
	}
	if len(p.known) == rows.MostMaps {
		if err := p.forget(); err != nil {
			return nil, err
		}
	}
	parsed, err := p.parser.Parse(e)
	if err != nil {
		return nil, err
	}
	m := parsed.(*replication.TableMapEvent)
	p.known[string(e.Body)] = m
	return m, nil
}
