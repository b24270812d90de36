package e2e

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
)

// percona alters a table of the source with the real pt-online-schema-change.
func (r *route) percona(table, alter string, flags ...string) error {
	host, port, _ := net.SplitHostPort(r.mysql.Addr)
	flags = append(flags, "--execute", "--alter", alter, "--no-version-check", "--recursion-method=none",
		"--max-load=Threads_running=1000", "--critical-load=Threads_running=1000", "--alter-foreign-keys-method=rebuild_constraints",
		fmt.Sprintf("h=%s,P=%s,u=root,D=%s,t=%s", host, port, r.name, table))
	out, err := exec.CommandContext(r.ctx, "pt-online-schema-change", flags...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("pt-online-schema-change (from scripts/install-tools percona): %w\n%s", err, out)
	}
	return nil
}

func (s *pipelineScenario) steerMySQL(args []string) error {
	switch args[0] {
	case "kill":
		s.mysql.Kill()
		return nil
	case "replace":
		s.mysql.Kill()
		_, err := origins[s.from](s.route)
		if err != nil {
			return err
		}
		return s.writePipeline(nil)
	case "purge":
		return s.purge()
	}
	return s.mysql.Start(s.ctx)
}

// purge leaves one new file of the log. A server keeps a file for as long as it, or a reader, needs it.
func (s *pipelineScenario) purge() error {
	if err := s.exec("FLUSH BINARY LOGS"); err != nil {
		return err
	}
	return eventually("the log to be purged", func() (bool, error) {
		files, err := queryTexts(s.ctx, s.db, "SHOW BINARY LOGS")
		if err != nil || len(files) == 1 {
			return true, err
		}
		return false, s.exec("PURGE BINARY LOGS TO '" + files[len(files)-1][0] + "'")
	})
}

func (s *pipelineScenario) steerReplica(args []string) (err error) {
	switch args[0] {
	case "start":
		s.replica, err = mysqlServers[s.from](s.ctx, slices.Concat(sourceOptions, s.settings)...)
		if err != nil {
			return err
		}
		s.cleanup = append(s.cleanup, s.replica.Close)
		// Its files and offsets are then not the source's.
		if _, err := s.replica.DB.ExecContext(s.ctx, "FLUSH BINARY LOGS; FLUSH BINARY LOGS"); err != nil {
			return err
		}
		return s.replica.Replicate(s.ctx, s.mysql)
	case "stop":
		return s.stopReplica()
	}
	s.mysql, s.replica = s.replica, s.mysql
	s.ts.Setenv("SOURCE", s.origin.url())
	if err := (mysqlSource{s.route}).connect(); err != nil {
		return err
	}
	return s.writePipeline(nil)
}

// stopReplica lets it apply all that the source has, and no more.
func (s *pipelineScenario) stopReplica() error {
	position, wait := "SELECT @@gtid_executed", "SELECT WAIT_FOR_EXECUTED_GTID_SET(?, ?)"
	if s.mysql.MariaDB {
		position, wait = "SELECT @@gtid_binlog_pos", "SELECT MASTER_GTID_WAIT(?, ?)"
	}
	var late int
	if err := s.db.QueryRowContext(s.ctx, position).Scan(&position); err != nil {
		return err
	}
	if err := s.replica.DB.QueryRowContext(s.ctx, wait, position, patience.Seconds()).Scan(&late); err != nil || late != 0 {
		return errors.Join(err, errors.New("the replica does not catch up"))
	}
	_, err := s.replica.DB.ExecContext(s.ctx, "STOP REPLICA; RESET REPLICA ALL")
	return err
}
