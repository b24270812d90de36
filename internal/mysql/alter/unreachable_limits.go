package alter

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/migrate"
	"instep/internal/mysql"
)

// cumulative begins the names, in lower case, of the status variables that only grow.
var cumulative = []string{
	"aborted_", "binlog_bytes_", "binlog_cache_", "binlog_commits", "binlog_stmt_cache_", "bytes_", "com_", "connection", "created_", "handler_",
	"innodb_buffer_pool_pages_flushed", "innodb_buffer_pool_read", "innodb_buffer_pool_wait_free", "innodb_buffer_pool_write",
	"innodb_data_fsyncs", "innodb_data_read", "innodb_data_writ", "innodb_dblwr_", "innodb_deadlocks", "innodb_log_", "innodb_os_log_fsyncs",
	"innodb_os_log_written", "innodb_pages_", "innodb_row_lock_time", "innodb_row_lock_waits", "innodb_rows_", "key_read", "key_write",
	"max_used_connections", "opened_", "queries", "questions", "rows_", "select_", "slow_", "sort_", "table_locks_", "table_open_cache_",
	"threads_created", "uptime",
}

// ownConnections is how many a rebuild has open beside those of --threads: three for its claim, one
// for replay, one for the binary log, and a pool of four.
const ownConnections = 9

// checkLimits refuses the limits that a rebuild would wait for without an end.
func (s *Server) checkLimits(ctx context.Context, opts migrate.Options) error {
	for _, limit := range opts.MaxLoad {
		if err := s.checkMaxLoad(ctx, limit, opts.Threads); err != nil {
			return err
		}
	}
	for i, text := range opts.Replicas {
		address, err := mysql.ParseAddress(text)
		if err != nil {
			return fmt.Errorf("replica %d: %w", i+1, err)
		}
		if err := s.checkReplica(ctx, address, opts.MaxLag); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) checkMaxLoad(ctx context.Context, limit migrate.LoadLimit, threads int) error {
	if _, err := s.load(ctx, limit.Variable); err != nil {
		return err
	}
	name := strings.ToLower(limit.Variable)
	if slices.ContainsFunc(cumulative, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
		return fmt.Errorf("--max-load names %s, which never falls\n  name one that shows the present load, such as Threads_running", limit.Variable)
	}
	var least int64
	switch name {
	case "threads_connected":
		least = ownConnections + int64(threads)
	case "threads_running":
		// The query that reads it, one of the journal's, and the reader of the binary log.
		least = 3
		processes, err := s.db.Query(ctx, "SHOW PROCESSLIST")
		if err != nil {
			return err
		}
		for _, process := range processes {
			if user, command := process.Text(1), process.Text(4); user == "event_scheduler" || strings.HasPrefix(command, "Binlog Dump") {
				least++
			}
		}
	}
	if limit.Max < least {
		return fmt.Errorf("--max-load %s=%d cannot be met: with instep at work on an idle server it is up to %d\n  raise it to %[3]d or more", limit.Variable, limit.Max, least)
	}
	return nil
}

// checkReplica lets one pass that is down or stopped, since that may change.
func (s *Server) checkReplica(ctx context.Context, address mysql.Address, maxLag time.Duration) error {
	reach, cancel := context.WithTimeout(ctx, pressureTimeout)
	defer cancel()
	var channels []mysql.Row
	db, err := mysql.Open(reach, address, s.trace)
	if err == nil {
		defer db.Close()
		channels, err = db.Channels(reach)
	}
	switch {
	case mysql.IsRefusal(err):
		return fmt.Errorf("cannot read the lag of replica %s: %s\n  give --replica an account there with %s", address, mysql.Message(err), s.db.Either("REPLICATION CLIENT", "SLAVE MONITOR"))
	case err != nil:
		return ctx.Err()
	case len(channels) == 0:
		return fmt.Errorf("--replica names %s, but %w\n  name a replica, or leave the flag out", address, errNoSource)
	}
	for _, channel := range channels {
		if delay := time.Duration(channel.Int(channel.Index("SQL_Delay"))) * time.Second; delay > maxLag {
			return fmt.Errorf("replica %s is delayed by %s, so it never comes within --max-lag %s\n  raise --max-lag above that delay, or leave that replica out", address, delay, maxLag)
		}
	}
	return nil
}
