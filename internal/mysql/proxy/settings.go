package proxy

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"instep/internal/mysql/syntax"
)

// alwaysCompared are variables that a session may have changed without naming them, as by SET NAMES, its login or a procedure.
var alwaysCompared = []string{"sql_mode", "time_zone", "foreign_key_checks", "unique_checks", "character_set_client", "collation_connection"}

// neverCarried are variables that an apply sets for itself, that follow from others, or that hold for one statement.
var neverCarried = []string{
	"autocommit", "completion_type", "wait_timeout", "interactive_timeout", "lock_wait_timeout", "net_read_timeout", "net_write_timeout",
	"max_execution_time", "max_statement_time", "sql_select_limit", "idle_transaction_timeout",
	"character_set_connection", "character_set_results", "character_set_database", "collation_database",
	"timestamp", "last_insert_id", "identity", "insert_id", "gtid_next", "last_gtid", "pseudo_thread_id", "warning_count", "error_count", "in_transaction",
}

// script returns the statements that give a new session the settings of this one, and a default database.
// They are part of the name of an apply, so they must be the same when the child is run again.
func (s *state) script(ctx context.Context, schema string) ([]string, error) {
	if err := s.restoreLockWait(); err != nil {
		return nil, err
	}
	conn, err := s.db.UserConn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defaults, err := conn.Query(ctx, "SHOW SESSION VARIABLES")
	if err != nil {
		return nil, err
	}
	differing := map[string]string{}
	for _, row := range defaults {
		name := row.Text(0)
		if !s.assigned[name] && !slices.Contains(alwaysCompared, name) || slices.Contains(neverCarried, name) {
			continue
		}
		own, err := s.server.QueryRow("SHOW SESSION VARIABLES WHERE Variable_name = " + syntax.Literal(name))
		if err != nil {
			return nil, err
		}
		if own[1] != row.Text(1) {
			differing[name] = own[1]
		}
	}
	var statements, assignments []string
	if schema != "" && schema != s.db.Address.Schema() {
		statements = append(statements, "USE "+syntax.Ident(schema))
	}
	for _, name := range slices.Sorted(maps.Keys(differing)) {
		assignments = append(assignments, name+" = "+settingSQL(differing[name]))
	}
	if assignments != nil {
		statements = append(statements, "SET "+strings.Join(assignments, ", "))
	}
	return statements, nil
}

func settingSQL(value string) string {
	if _, err := strconv.ParseFloat(value, 64); err == nil {
		return value
	}
	return syntax.Literal(value)
}
