package source

import (
	"context"

	"instep/internal/check"
	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/replicate"
)

// completeness looks for writes that the log leaves out. Only MariaDB has a privilege of its own for
// listing what a server replicates. Without that an account can still count the connections that run.
func (s *Source) completeness(ctx context.Context, databases []string, skipsReplicated bool, grants *mysql.Grants) (check.Finding, error) {
	f, err := binlog.Completeness(ctx, s.db, databases, skipsReplicated)
	if !mysql.Is(err, mysql.ErDenied...) {
		return f, err
	}
	if f.Problem != "" {
		return f, nil
	}
	replicates, err := s.replicates(ctx)
	if replicates {
		f.Problem, f.Advice = "writes that this server replicates are not logged", "restart it with log_slave_updates"
		return f, nil
	}
	f.Problem, f.Optional = "if this server is a replica that has been stopped, the writes that it replicates are not logged", true
	f.SQL, f.Advice = "GRANT SLAVE MONITOR ON *.* TO "+grants.Account+";", "lets instep tell"
	return f, err
}

// replicates reports whether the server applies another's writes now.
func (s *Source) replicates(ctx context.Context) (bool, error) {
	if !s.maria {
		channels, err := s.db.Channels(ctx)
		return len(channels) > 0, err
	}
	status, err := s.db.Status(ctx, "Slaves_running")
	return err == nil && status["slaves_running"] != "0", err
}

// requireLogged fails once a server has become a replica whose log leaves out what it replicates.
func (s *Source) requireLogged(ctx context.Context) error {
	values, err := s.db.Variables(ctx, "log_slave_updates", "log_replica_updates")
	if err != nil || values["log_slave_updates"] != "OFF" && values["log_replica_updates"] != "OFF" {
		return err
	}
	replicates, err := s.replicates(ctx)
	if replicates {
		return replicate.Fatalf("%s has become a replica, and does not log the writes that it replicates\n"+
			"  restart it with log_slave_updates, or name the primary as the source; then run: instep resync PIPELINE '*'", s.Address)
	}
	return err
}
