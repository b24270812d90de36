// Package server is the one MySQL or MariaDB server that a source has connected to. It notices when
// the address comes to lead to another, and knows how much of the binary log readers can see.
package server

import (
	"context"
	"fmt"
	"time"

	"instep/internal/mysql"
	"instep/internal/mysql/shape"
	"instep/internal/mysql/value"
	"instep/internal/replicate/contract"
)

// The first versions whose table maps name their columns, and that have all that the source's queries use.
const (
	oldestMySQL   = 80017
	oldestMariaDB = 100500
)

// Server is safe for concurrent use.
type Server struct {
	DB      *mysql.DB
	MariaDB bool
	// ID tells it from the others that the address may lead to. Copies store it.
	ID       string
	Charsets *value.Charsets

	visible watermark
}

// Identify fails for a server that is too old to be followed.
func Identify(ctx context.Context, db *mysql.DB) (*Server, error) {
	s := &Server{DB: db, MariaDB: db.IsMariaDB(), Charsets: value.NewCharsets(db)}
	if db.Version < oldestMySQL || s.MariaDB && db.Version < oldestMariaDB {
		return nil, contract.Fatalf("%s is version %s, and a source must be MySQL 8.0.17, MariaDB 10.5 or later", db.Address, db.Banner)
	}
	row, err := mysql.QueryRow(ctx, db, "SELECT "+s.idSQL())
	if err != nil {
		return nil, err
	}
	s.ID = row.Text(0)
	return s, nil
}

func (s *Server) idSQL() string {
	if s.MariaDB {
		return "CONCAT('server_id ', @@global.server_id)"
	}
	return "@@global.server_uuid"
}

// Clock reads the server's time in a session, and fails if that session is on another server.
func (s *Server) Clock(ctx context.Context, q mysql.Querier) (time.Time, error) {
	row, err := mysql.QueryRow(ctx, q, "SELECT ROUND(UNIX_TIMESTAMP(NOW(6)) * 1000000), "+s.idSQL())
	if err != nil {
		return time.Time{}, err
	}
	if row.Text(1) != s.ID {
		return time.Time{}, fmt.Errorf("%s now leads to another server", s.DB.Address)
	}
	return time.UnixMicro(row.Int(0)).UTC(), nil
}

// Collations gives the character set of each collation's id.
func (s *Server) Collations(ctx context.Context) (map[int]string, error) {
	view := "collations"
	if s.MariaDB && s.DB.Version >= 101001 {
		view = "collation_character_set_applicability"
	}
	rows, err := s.DB.Query(ctx, "SELECT id, character_set_name FROM information_schema."+view)
	charsets := map[int]string{}
	for _, row := range rows {
		charsets[int(row.Int(0))] = shape.Charset(row.Text(1))
	}
	return charsets, err
}
