package binlog

import (
	"fmt"

	"github.com/go-mysql-org/go-mysql/replication"
)

// Known reports whether events of a type are understood: they are read, or they change no row.
func Known(kind replication.EventType) bool {
	switch kind {
	case replication.FORMAT_DESCRIPTION_EVENT, replication.ROTATE_EVENT, replication.STOP_EVENT, replication.INCIDENT_EVENT,
		replication.HEARTBEAT_EVENT, replication.HEARTBEAT_LOG_EVENT_V2, replication.IGNORABLE_EVENT,
		replication.MARIADB_BINLOG_CHECKPOINT_EVENT, replication.MARIADB_START_ENCRYPTION_EVENT:
		return true // about the log itself
	case replication.GTID_EVENT, replication.ANONYMOUS_GTID_EVENT, replication.GTID_TAGGED_LOG_EVENT, replication.PREVIOUS_GTIDS_EVENT,
		replication.MARIADB_GTID_EVENT, replication.MARIADB_GTID_LIST_EVENT, replication.XID_EVENT, replication.XA_PREPARE_LOG_EVENT,
		replication.TRANSACTION_PAYLOAD_EVENT, replication.TRANSACTION_CONTEXT_EVENT, replication.VIEW_CHANGE_EVENT:
		return true // about transactions
	case replication.INTVAR_EVENT, replication.RAND_EVENT, replication.USER_VAR_EVENT,
		replication.BEGIN_LOAD_QUERY_EVENT, replication.APPEND_BLOCK_EVENT, replication.DELETE_FILE_EVENT,
		replication.TABLE_MAP_EVENT, replication.ROWS_QUERY_EVENT, replication.MARIADB_ANNOTATE_ROWS_EVENT:
		return true // about the statement or the rows that follow
	default:
		return IsQuery(kind) || RowsKind(kind) != NotRows
	}
}

// Opaque says what an event is if it may change any table, and otherwise returns "".
func Opaque(kind replication.EventType) string {
	switch {
	case kind == replication.EXECUTE_LOAD_QUERY_EVENT:
		return "a LOAD DATA logged as a statement"
	case kind == replication.INCIDENT_EVENT:
		return "changes that the server failed to log"
	case !Known(kind):
		return fmt.Sprintf("an event of type %d in the binary log, which this instep cannot read", kind)
	}
	return ""
}
