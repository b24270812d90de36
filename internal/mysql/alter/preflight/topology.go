package preflight

import (
	"context"
	"slices"

	"instep/internal/check"
	"instep/internal/mysql"
)

// clusterFinding refuses a cluster in which other nodes take writes. The swap's locks hold only on this one.
func clusterFinding(ctx context.Context, db *mysql.DB) (check.Finding, error) {
	f := check.Finding{Name: "only this server takes writes"}
	values, err := db.Variables(ctx, "wsrep_on", "wsrep_provider", "group_replication_group_name", "group_replication_single_primary_mode")
	switch {
	case values["wsrep_on"] == "ON" && values["wsrep_provider"] != "none":
		f.Problem = "this is a Galera cluster, where a swap beside a write on another node can deadlock every node"
		f.Advice = "apply a change that needs a rebuild with --allow-blocking"
	case values["group_replication_group_name"] != "" && values["group_replication_single_primary_mode"] == "OFF":
		f.Problem = "this is multi-primary Group Replication, where a swap does not stop the writers on other members"
		f.Advice = "run SELECT group_replication_switch_to_single_primary_mode() and point instep at the primary, " +
			"or stop the other members' writes and apply with --allow-blocking"
	}
	return f, err
}

// SharesWrites reports whether other nodes take writes too. An ALTER in place is not online there either:
// Galera stops the whole cluster for it, and Group Replication does not order it with their writes.
func SharesWrites(ctx context.Context, db *mysql.DB) (bool, error) {
	f, err := clusterFinding(ctx, db)
	return f.Problem != "", err
}

// replicates reports whether the server has a source. An account that may not ask sees only the
// connections that are running, by their threads.
func replicates(ctx context.Context, db *mysql.DB) (bool, error) {
	channels, err := db.Channels(ctx)
	if !mysql.Is(err, mysql.ErDenied...) {
		return len(channels) > 0, err
	}
	threads, err := db.Query(ctx, "SHOW PROCESSLIST")
	return slices.ContainsFunc(threads, func(thread mysql.Row) bool {
		user, command := thread.Text(1), thread.Text(4)
		return user == "system user" && command != "Daemon"
	}), err
}

// ReplicatedWrites says whether a capture sees what the server replicates from another.
func ReplicatedWrites(ctx context.Context, db *mysql.DB, triggers bool) (check.Finding, error) {
	f := check.Finding{Name: "replicated writes are captured"}
	values, err := db.Variables(ctx, "log_slave_updates", "log_replica_updates")
	logged := values["log_slave_updates"] == "ON" || values["log_replica_updates"] == "ON"
	if err != nil || logged && !triggers {
		return f, err
	}
	found, err := replicates(ctx, db)
	if !found {
		return f, err
	}
	f.Problem = "writes that this server replicates are not logged"
	f.Advice = "point instep at the primary, or restart this server with " + db.Either("log_replica_updates", "log_slave_updates")
	if triggers {
		f.Problem = "the server replicates from another, whose writes fire no trigger here"
		f.Advice = "point instep at the primary, or let it read the binary log"
	}
	return f, err
}
