package alter

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// historyTable lies in the target's database, since the journal outlives that.
const historyTable = "instep_migrations"

func (s *Server) history() string { return syntax.Ident(s.Schema()) + "." + historyTable }

// Records implements migrate.History.
func (s *Server) Records(ctx context.Context) ([]migrate.Record, error) {
	if s.Schema() == "" {
		return nil, errors.New("a folder of migrations needs a database for its history\n  name one in the target")
	}
	rows, err := s.db.Query(ctx, "SELECT format, version, name, checksum, state, salt, run FROM "+s.history())
	if mysql.Is(err, mysql.ErMissing...) {
		return nil, nil
	}
	records := make([]migrate.Record, len(rows))
	for i, row := range rows {
		records[i] = migrate.Record{Format: int(row.Int(0)), Version: migrate.Version(row.Text(1)), Name: row.Text(2), Checksum: row.Text(3),
			State: migrate.State(row.Text(4)), Salt: row.Text(5), Run: row.Text(6)}
	}
	return records, err
}

// Remember implements migrate.History.
func (s *Server) Remember(ctx context.Context, records ...migrate.Record) error {
	// Each CREATE TABLE reaches the binary log, even if it does nothing.
	err := mysql.Run(ctx, s.db, "DO (SELECT 1 FROM "+s.history()+" LIMIT 0)")
	if mysql.Is(err, mysql.ErMissing...) {
		err = mysql.Run(ctx, s.db, "CREATE TABLE IF NOT EXISTS "+s.history()+` (
  version VARCHAR(255) CHARACTER SET ascii PRIMARY KEY, name TEXT NOT NULL, checksum CHAR(64) NOT NULL, state VARCHAR(16) NOT NULL,
  salt VARCHAR(32) NOT NULL, run VARCHAR(32) NOT NULL, format INT NOT NULL,
  updated_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin`)
	}
	if err != nil {
		return fmt.Errorf("cannot make %s: %w", s.history(), err)
	}
	var statements []string
	for _, r := range records {
		version, salt := syntax.Literal(string(r.Version)), syntax.Literal(r.Salt)
		values := fmt.Sprintf("format = %d, name = %s, checksum = %s, state = '%s', run = %s", r.Format, syntax.Literal(r.Name), syntax.Literal(r.Checksum), r.State, syntax.Literal(r.Run))
		statements = append(statements,
			fmt.Sprintf("INSERT INTO %s SET version = %s, salt = %s, %s ON DUPLICATE KEY UPDATE version = version", s.history(), version, salt, values),
			fmt.Sprintf("UPDATE %s SET %s WHERE version = %s AND salt = %s AND state = '%s'", s.history(), values, version, salt, migrate.Begun))
	}
	return s.atomically(ctx, strings.Join(statements, "; "))
}

// Rival implements migrate.History.
func (s *Server) Rival(ctx context.Context) (string, error) {
	for _, table := range migrate.RivalTables {
		rows, err := s.db.Query(ctx, "SELECT 1 FROM "+syntax.Ident(s.Schema())+"."+table+" LIMIT 1")
		if len(rows) > 0 {
			return table, nil
		} else if err != nil && !mysql.Is(err, mysql.ErMissing...) {
			return "", err
		}
	}
	return "", nil
}

// SessionReset implements migrate.History, for the settings that bear most on a plan.
func (s *Server) SessionReset(ctx context.Context) (string, error) {
	conn, err := s.dryConn(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	row, err := mysql.QueryRow(ctx, conn, "SELECT @@sql_mode, @@foreign_key_checks, @@character_set_client, @@collation_connection")
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("SET NAMES %s COLLATE %s; SET sql_mode = '%s', foreign_key_checks = %d; USE %s", row.Text(2), row.Text(3), row.Text(0), row.Int(1), syntax.Ident(s.Schema())), nil
}
