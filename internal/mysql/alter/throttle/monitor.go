// Package throttle reads the lag of replicas and the load of the server, for which a rebuild pauses.
package throttle

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"instep/internal/migrate"
	"instep/internal/mysql"
)

// readTimeout is how long a server may take to report before it counts as unreadable.
const readTimeout = 3 * time.Second

var errNoSource = errors.New("it replicates from no server")

// Monitor watches the replicas and the status variables that a job's options name.
type Monitor struct {
	db       *mysql.DB
	replicas []*replica
	maxLag   time.Duration
	maxLoad  []migrate.LoadLimit
}

// NewMonitor connects to no replica yet. The Monitor must be closed.
func NewMonitor(db *mysql.DB, opts migrate.Options) (*Monitor, error) {
	m := &Monitor{db: db, maxLag: opts.MaxLag, maxLoad: opts.MaxLoad}
	for i, text := range opts.Replicas {
		address, err := mysql.ParseAddress(text)
		if err != nil {
			return nil, fmt.Errorf("replica %d: %w", i+1, err)
		}
		m.replicas = append(m.replicas, &replica{address: address})
	}
	return m, nil
}

// Close closes the connections to the replicas.
func (m *Monitor) Close() {
	for _, r := range m.replicas {
		if r.db != nil {
			r.db.Close()
		}
	}
}

// Pressure says why the servers need a pause, or "". What cannot be read counts as too high.
func (m *Monitor) Pressure(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	for _, r := range m.replicas {
		lag, err := r.lag(ctx, m.db)
		switch {
		case err != nil:
			return fmt.Sprintf("cannot read the lag of replica %s: %v", r.address, err)
		case lag > m.maxLag:
			return fmt.Sprintf("replica %s lags by %s, more than %s", r.address, lag, m.maxLag)
		}
	}
	for _, limit := range m.maxLoad {
		value, err := readStatus(ctx, m.db, limit.Variable)
		switch {
		case err != nil:
			return err.Error()
		case value > limit.Max:
			return fmt.Sprintf("%s is %d, more than %d", limit.Variable, value, limit.Max)
		}
	}
	return ""
}

func readStatus(ctx context.Context, db *mysql.DB, variable string) (int64, error) {
	status, err := db.Status(ctx, variable)
	if err != nil {
		return 0, fmt.Errorf("cannot read %s: %w", variable, err)
	}
	value, err := strconv.ParseInt(status[strings.ToLower(variable)], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("--max-load names %s, which is not a number in SHOW GLOBAL STATUS", variable)
	}
	return value, nil
}

// replica is a server whose lag throttles the copy.
type replica struct {
	address mysql.Address
	db      *mysql.DB // nil until it has been reached
}

// lag returns the greatest lag among the replica's channels.
func (r *replica) lag(ctx context.Context, primary *mysql.DB) (lag time.Duration, err error) {
	if r.db == nil {
		r.db, err = primary.OpenOther(ctx, r.address)
		if err != nil {
			return 0, err
		}
	}
	channels, err := r.db.Channels(ctx)
	if err == nil && len(channels) == 0 {
		return 0, errNoSource
	}
	for _, channel := range channels {
		seconds := channel.Index("Seconds_Behind_Source", "Seconds_Behind_Master")
		if channel.IsNull(seconds) || channel.Text(channel.Index("Replica_IO_Running", "Slave_IO_Running")) != "Yes" {
			return 0, errors.New("its replication is stopped")
		}
		lag = max(lag, time.Duration(channel.Int(seconds))*time.Second)
	}
	return lag, err
}
