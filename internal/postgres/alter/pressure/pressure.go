// Package pressure measures what --replica and --max-load limit: the lag of standbys, and the active sessions.
package pressure

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
)

// timeout is how long a server may take to report before it counts as unreadable.
const timeout = 3 * time.Second

var errNoStandby = errors.New("it is not a physical standby")

// CheckLimits refuses a limit that can never be met, or never be measured.
func CheckLimits(ctx context.Context, q postgres.Querier, opts migrate.Options) error {
	for i, url := range opts.Replicas {
		if _, err := postgres.ParseAddress(url); err != nil {
			return fmt.Errorf("--replica %d must be the URL of a Postgres standby: %w", i+1, err)
		}
		// One that cannot be reached just now only pauses the copy.
		if _, err := standbyLag(ctx, url); errors.Is(err, errNoStandby) || err != nil && !postgres.Passing(err) {
			return fmt.Errorf("cannot read the lag of --replica %d: %w\n"+
				"  name a standby that this role may connect to; list a subscriber in a pipeline instead", i+1, err)
		}
	}
	for _, limit := range opts.MaxLoad {
		if !strings.EqualFold(limit.Variable, "Threads_running") && !strings.EqualFold(limit.Variable, "active") {
			return fmt.Errorf("--max-load on Postgres counts active sessions, and knows no %s\n"+
				"  write --max-load active=%d", limit.Variable, limit.Max)
		}
	}
	if len(opts.MaxLoad) == 0 {
		return nil
	}
	lacking, err := postgres.Texts(ctx, q, "SELECT quote_ident(current_user) WHERE NOT pg_has_role('pg_read_all_stats', 'usage')")
	if err != nil || len(lacking) == 0 {
		return err
	}
	return fmt.Errorf("--max-load would count no session of another role, since this one cannot see whether they are active\n"+
		"  as a superuser, run: GRANT pg_read_all_stats TO %s", lacking[0])
}

// Excess says which limit is passed, or returns "". What cannot be read counts as too high.
func Excess(ctx context.Context, q postgres.Querier, opts migrate.Options) string {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for i, url := range opts.Replicas {
		lag, err := standbyLag(ctx, url)
		if err != nil {
			return fmt.Sprintf("cannot read the lag of replica %d: %v", i+1, err)
		}
		if lag > opts.MaxLag {
			return fmt.Sprintf("replica %d lags by %s, more than %s", i+1, lag.Round(time.Millisecond), opts.MaxLag)
		}
	}
	for _, limit := range opts.MaxLoad {
		var active int64
		err := q.QueryRow(ctx, `SELECT count(*) FROM pg_stat_activity
			WHERE state = 'active' AND backend_type = 'client backend' AND application_name <> current_setting('application_name')`).Scan(&active)
		if err != nil {
			return "cannot count the active sessions: " + err.Error()
		}
		if active > limit.Max {
			return fmt.Sprintf("%d sessions are active, more than %d", active, limit.Max)
		}
	}
	return ""
}

func standbyLag(ctx context.Context, url string) (lag time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	address, err := postgres.ParseAddress(url)
	if err != nil {
		return 0, err
	}
	conn, err := address.AsUser(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer session.Close(conn)
	var standby bool
	err = conn.QueryRow(ctx, `SELECT pg_is_in_recovery(),
		CASE WHEN pg_last_wal_replay_lsn() >= pg_last_wal_receive_lsn() AND EXISTS (TABLE pg_stat_wal_receiver)
		THEN interval '0' ELSE coalesce(now() - pg_last_xact_replay_timestamp(), interval '1 day') END`).Scan(&standby, &lag)
	if err == nil && !standby {
		return 0, fmt.Errorf("%s: %w", address, errNoStandby)
	}
	return lag, err
}
