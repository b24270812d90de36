package throttle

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
	"aborted_", "binlog_bytes_", "binlog_cache_", "binlog_commits", "binlog_stmt_cache_",
	"bytes_", "com_", "connection", "created_", "handler_",
	"innodb_buffer_pool_pages_flushed", "innodb_buffer_pool_read", "innodb_buffer_pool_wait_free", "innodb_buffer_pool_write",
	"innodb_data_fsyncs", "innodb_data_read", "innodb_data_writ", "innodb_dblwr_",
	"innodb_deadlocks", "innodb_log_", "innodb_os_log_fsyncs", "innodb_os_log_written",
	"innodb_pages_", "innodb_row_lock_time", "innodb_row_lock_waits", "innodb_rows_", "key_read", "key_write",
	"max_used_connections", "opened_", "queries", "questions", "rows_", "select_", "slow_", "sort_", "table_locks_", "table_open_cache_",
	"threads_created", "uptime",
}

// ownConnections is how many a rebuild has open beside those of --threads: three for its claim, one
// for replay, one for the binary log, and a pool of four.
const ownConnections = 9

// CheckLimits refuses the limits that a rebuild would wait for without an end.
func CheckLimits(ctx context.Context, db *mysql.DB, opts migrate.Options) error {
	for _, limit := range opts.MaxLoad {
		if err := checkMaxLoad(ctx, db, limit, opts.Threads); err != nil {
			return err
		}
	}
	for i, text := range opts.Replicas {
		address, err := mysql.ParseAddress(text)
		if err != nil {
			return fmt.Errorf("replica %d: %w", i+1, err)
		}
		if err := checkReplica(ctx, db, address, opts.MaxLag); err != nil {
			return err
		}
	}
	return nil
}

func checkMaxLoad(ctx context.Context, db *mysql.DB, limit migrate.LoadLimit, threads int) error {
	if _, err := readStatus(ctx, db, limit.Variable); err != nil {
		return err
	}
	name := strings.ToLower(limit.Variable)
	if slices.ContainsFunc(cumulative, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
		return fmt.Errorf("--max-load names %s, which never falls\n"+
			"  name one that shows the present load, such as Threads_running", limit.Variable)
	}
	var least int64
	switch name {
	case "threads_connected":
		least = ownConnections + int64(threads)
	case "threads_running":
		// The query that reads it, one of the journal's, and the reader of the binary log.
		least = 3
		processes, err := db.Query(ctx, "SHOW PROCESSLIST")
		if err != nil {
			return err
		}
		for _, process := range processes {
			user, command := process.Text(1), process.Text(4)
			if user == "event_scheduler" || strings.HasPrefix(command, "Binlog Dump") {
				least++
			}
		}
	}
	if limit.Max < least {
		return fmt.Errorf("--max-load %s=%d cannot be met: with instep at work on an idle server it is up to %d\n"+
			"  raise it to %[3]d or more", limit.Variable, limit.Max, least)
	}
	return nil
}

// checkReplica lets one pass that is down or stopped, since that may change.
func checkReplica(ctx context.Context, db *mysql.DB, address mysql.Address, maxLag time.Duration) error {
	channels, err := readChannels(ctx, db, address)
	switch {
	case mysql.IsRefusal(err):
		return fmt.Errorf("cannot read the lag of replica %s: %s\n  give --replica an account there with %s",
			address, mysql.Message(err), db.Either("REPLICATION CLIENT", "SLAVE MONITOR"))
	case err != nil:
		return ctx.Err()
	case len(channels) == 0:
		return fmt.Errorf("--replica names %s, but %w\n  name a replica, or leave the flag out", address, errNoSource)
	}
	for _, channel := range channels {
		if delay := time.Duration(channel.Int(channel.Index("SQL_Delay"))) * time.Second; delay > maxLag {
			return fmt.Errorf("replica %s is delayed by %s, so it never comes within --max-lag %s\n"+
				"  raise --max-lag above that delay, or leave that replica out", address, delay, maxLag)
		}
	}
	return nil
}

func readChannels(ctx context.Context, primary *mysql.DB, address mysql.Address) ([]mysql.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	db, err := primary.OpenOther(ctx, address)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	return db.Channels(ctx)
}
