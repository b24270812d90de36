package alter

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"instep/internal/mysql"
)

// pressureTimeout is how long a server may take to report before it counts as unreadable.
const pressureTimeout = 3 * time.Second

var errNoSource = errors.New("it replicates from no server")

// replica is a server whose lag throttles the copy.
type replica struct {
	address mysql.Address
	db      *mysql.DB // nil until it has been reached
}

func (c *crew) newReplicas() ([]*replica, error) {
	replicas := make([]*replica, len(c.job.Options.Replicas))
	for i, text := range c.job.Options.Replicas {
		address, err := mysql.ParseAddress(text)
		if err != nil {
			return nil, fmt.Errorf("replica %d: %w", i+1, err)
		}
		replicas[i] = &replica{address: address}
	}
	return replicas, nil
}

func (c *crew) closeReplicas() {
	for _, r := range c.replicas {
		if r.db != nil {
			r.db.Close()
		}
	}
}

// Pressure implements keyreplay.Shadow. What cannot be read counts as too high.
func (c *crew) Pressure(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, pressureTimeout)
	defer cancel()
	opts := c.job.Options
	for _, r := range c.replicas {
		lag, err := r.lag(ctx, c.trace)
		switch {
		case err != nil:
			return fmt.Sprintf("cannot read the lag of replica %s: %v", r.address, err)
		case lag > opts.MaxLag:
			return fmt.Sprintf("replica %s lags by %s, more than %s", r.address, lag, opts.MaxLag)
		}
	}
	for _, limit := range opts.MaxLoad {
		value, err := c.load(ctx, limit.Variable)
		switch {
		case err != nil:
			return err.Error()
		case value > limit.Max:
			return fmt.Sprintf("%s is %d, more than %d", limit.Variable, value, limit.Max)
		}
	}
	return ""
}

func (s *Server) load(ctx context.Context, variable string) (int64, error) {
	status, err := s.db.Status(ctx, variable)
	if err != nil {
		return 0, fmt.Errorf("cannot read %s: %w", variable, err)
	}
	value, err := strconv.ParseInt(status[strings.ToLower(variable)], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("--max-load names %s, which is not a number in SHOW GLOBAL STATUS", variable)
	}
	return value, nil
}

// lag returns the greatest lag among the replica's channels.
func (r *replica) lag(ctx context.Context, trace func(string)) (lag time.Duration, err error) {
	if r.db == nil {
		r.db, err = mysql.Open(ctx, r.address, trace)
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
