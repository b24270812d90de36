package binlog

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// GTIDs are the transactions up to a point in a log, under names that every server knows them by.
type GTIDs interface {
	fmt.Stringer
	// Add takes in the transaction that an event begins, or those that it lists as earlier.
	Add(t replication.EventType, serverID uint32, body []byte) error
	// Within reports whether a server has had them all.
	Within(context.Context, *mysql.DB) (bool, error)
}

// ParseGTIDs parses a set as the server prints it.
func ParseGTIDs(db *mysql.DB, text string) (GTIDs, error) {
	if db.IsMariaDB() {
		list, err := parseMariaGTIDs(text)
		set := mariaGTIDs{}
		for _, id := range list {
			set[id.DomainID] = id
		}
		return set, err
	}
	set := &mysqlGTIDs{set: protocol.NewMysqlGTIDSet()}
	return set, set.set.Update(strings.ReplaceAll(text, "\n", ""))
}

// Executed returns the transactions that a server has committed.
func Executed(ctx context.Context, db *mysql.DB) (GTIDs, error) {
	variable := "gtid_executed"
	if db.IsMariaDB() {
		variable = "gtid_binlog_pos"
	}
	row, err := mysql.QueryRow(ctx, db, "SELECT @@global."+variable)
	if err != nil {
		return nil, err
	}
	return ParseGTIDs(db, row.Text(0))
}

// mysqlGTIDs keeps its latest run of numbers apart, since adding to the set sorts it.
type mysqlGTIDs struct {
	set    protocol.MysqlGTIDSet
	source [16]byte
	run    protocol.Interval
}

// merged returns the set with the run in it.
func (g *mysqlGTIDs) merged() *protocol.MysqlGTIDSet {
	if g.run.Stop > g.run.Start {
		g.set.AddGTID(g.source, g.run.Start)
		untagged := protocol.Tag{}
		g.set[g.source][untagged] = append(g.set[g.source][untagged], g.run).Normalize()
		g.run = protocol.Interval{}
	}
	return &g.set
}

func (g *mysqlGTIDs) String() string { return g.merged().String() }

func (g *mysqlGTIDs) Add(t replication.EventType, _ uint32, body []byte) error {
	switch t {
	case replication.GTID_EVENT:
		source, number := [16]byte(body[1:]), int64(binary.LittleEndian.Uint64(body[17:]))
		if source != g.source || number != g.run.Stop {
			g.merged()
			g.source = source
			g.run.Start = number
		}
		g.run.Stop = number + 1
	case replication.GTID_TAGGED_LOG_EVENT:
		var e replication.GtidTaggedLogEvent
		if err := e.Decode(body); err != nil {
			return err
		}
		g.set.AddGTIDWithTag([16]byte(e.SID), e.Tag, e.GNO)
	case replication.PREVIOUS_GTIDS_EVENT:
		earlier, err := protocol.DecodeMysqlGTIDSet(body)
		if err != nil {
			return err
		}
		return g.set.Update(earlier.String())
	default:
	}
	return nil
}

func (g *mysqlGTIDs) Within(ctx context.Context, db *mysql.DB) (bool, error) {
	row, err := mysql.QueryRow(ctx, db, "SELECT GTID_SUBSET("+syntax.Literal(g.String())+", @@global.gtid_executed)")
	return err == nil && row.Bool(0), err
}

// mariaGTIDs are the last transaction of each domain.
type mariaGTIDs map[uint32]protocol.MariadbGTID

func parseMariaGTIDs(text string) ([]protocol.MariadbGTID, error) {
	var list []protocol.MariadbGTID
	for _, item := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' }) {
		id, err := protocol.ParseMariadbGTID(item)
		if err != nil {
			return nil, err
		}
		list = append(list, *id)
	}
	return list, nil
}

func (g mariaGTIDs) String() string {
	var items []string
	for _, domain := range slices.Sorted(maps.Keys(g)) {
		items = append(items, fmt.Sprintf("%d-%d-%d", domain, g[domain].ServerID, g[domain].SequenceNumber))
	}
	return strings.Join(items, ",")
}

func (g mariaGTIDs) Add(t replication.EventType, serverID uint32, body []byte) error {
	if t == replication.MARIADB_GTID_EVENT {
		domain := binary.LittleEndian.Uint32(body[8:])
		g[domain] = protocol.MariadbGTID{DomainID: domain, ServerID: serverID, SequenceNumber: binary.LittleEndian.Uint64(body)}
	}
	return nil
}

func (g mariaGTIDs) Within(ctx context.Context, db *mysql.DB) (bool, error) {
	row, err := mysql.QueryRow(ctx, db, "SELECT CONCAT(@@global.gtid_binlog_state, ',', @@global.gtid_slave_pos)")
	if err != nil {
		return false, err
	}
	had, err := parseMariaGTIDs(row.Text(0))
	for _, id := range g {
		if !slices.ContainsFunc(had, func(h protocol.MariadbGTID) bool {
			return h.DomainID == id.DomainID && h.ServerID == id.ServerID && h.SequenceNumber >= id.SequenceNumber
		}) {
			return false, err
		}
	}
	return true, err
}
