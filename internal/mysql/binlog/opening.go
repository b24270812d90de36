package binlog

import (
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// OpensTransaction reports whether events of a type are the first of a transaction: its GTID, or the word that it has none.
func OpensTransaction(t replication.EventType) bool {
	return t == replication.GTID_EVENT || t == replication.ANONYMOUS_GTID_EVENT ||
		t == replication.GTID_TAGGED_LOG_EVENT || t == replication.MARIADB_GTID_EVENT
}

// Opening is what a transaction's first event tells besides its GTID.
type Opening struct {
	// Explicit and PreparedXA stand for a BEGIN and an XA START, which MariaDB does not log as statements.
	Explicit, PreparedXA bool
	// Committed is the time of its commit, or zero if the event does not have that.
	Committed time.Time
}

// ParseOpening reads the body of an event that opens a transaction.
func ParseOpening(t replication.EventType, body []byte) Opening {
	if t == replication.MARIADB_GTID_EVENT {
		const flagsAt, preparedXA = 12, 64
		flags := body[flagsAt]
		return Opening{Explicit: flags&replication.BINLOG_MARIADB_FL_STANDALONE == 0, PreparedXA: flags&preparedXA != 0}
	}
	const timeAt, timeSize, timeBits = 42, 7, 55
	if t == replication.GTID_TAGGED_LOG_EVENT || len(body) < timeAt+timeSize {
		return Opening{}
	}
	micros := protocol.FixedLengthInt(body[timeAt:timeAt+timeSize]) & (1<<timeBits - 1)
	return Opening{Committed: time.UnixMicro(int64(micros))}
}
