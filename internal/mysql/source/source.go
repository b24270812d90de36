// Package source follows a MySQL or MariaDB server through its binary log. It writes nothing there.
//
// A table's definition is read from the catalog once, and from then on follows the DDL in the log,
// so the stream can be any distance behind. Two things check it: the map before each table's rows,
// and a survey of the catalog, which is applied when the stream has reached the point where it was
// taken. A table that fails either check, or whose DDL was not understood, is unsure. Its rows are
// passed over until the next survey defines it again, and then it is loaded.
//
// Orders count transactions, since files and offsets change with the server. So a transaction has
// the same order whether it is replayed from the same server or, after a failover, from another.
package source

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"instep/internal/change"
	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/value"
	"instep/internal/replicate"
)

// The first versions whose table maps name their columns, and that have all that the queries here use.
const (
	oldestMySQL   = 80017
	oldestMariaDB = 100500
)

// Config describes what one copy follows.
type Config struct {
	Address        mysql.Address
	Pipeline, Copy string
	Patterns       replicate.Patterns
	Trace          func(sql string)
}

// Source implements replicate.Source.
type Source struct {
	Config
	db       *mysql.DB
	maria    bool
	server   string // tells it from the others that the address may lead to
	charsets *value.Charsets
	sessions sessions

	lock    *mysql.Conn
	stream  atomic.Pointer[stream]
	settler settler
	closing sync.Once
}

// Open connects, and changes nothing.
func Open(ctx context.Context, config Config) (*Source, error) {
	db, err := mysql.Open(ctx, config.Address, config.Trace)
	if mysql.Is(err, mysql.ErLogin...) {
		return nil, replicate.Fatal{Err: err}
	} else if err != nil {
		return nil, err
	}
	db.Ration() // every table that waits for its load asks where the log ends
	s := &Source{Config: config, db: db, maria: db.IsMariaDB(), charsets: value.NewCharsets(db)}
	var row mysql.Row
	if db.Version < oldestMySQL || s.maria && db.Version < oldestMariaDB {
		err = replicate.Fatalf("%s is version %s, and a source must be MySQL 8.0.17, MariaDB 10.5 or later", config.Address, db.Banner)
	} else if row, err = mysql.QueryRow(ctx, db, "SELECT "+s.identity()); err == nil {
		s.server = row.Text(0)
		return s, nil
	}
	db.Close()
	return nil, err
}

// identity is the expression that gives the server's identity.
func (s *Source) identity() string {
	if s.maria {
		return "CONCAT('server_id ', @@global.server_id)"
	}
	return "@@global.server_uuid"
}

func (s *Source) checkIdentity(found string) error {
	if found != s.server {
		return fmt.Errorf("%s now leads to another server", s.Address)
	}
	return nil
}

// Close implements replicate.Source.
func (s *Source) Close() {
	s.closing.Do(func() {
		if st := s.stream.Load(); st != nil {
			st.close()
		}
		s.unlock()
		s.sessions.close()
		s.db.Close()
	})
}

// Now implements replicate.Source.
func (s *Source) Now(ctx context.Context) (uint64, error) {
	st := s.stream.Load()
	if st == nil {
		return 0, errors.New("the stream has not begun")
	}
	end, err := binlog.End(ctx, s.db)
	if err != nil {
		return 0, err
	}
	return st.await(ctx, end)
}

// Horizon implements replicate.Source.
func (s *Source) Horizon(ctx context.Context) (func(change.Position) bool, error) {
	end, err := binlog.End(ctx, s.db)
	return func(p change.Position) bool {
		at, err := decodePlace(p)
		return err == nil && at.Server == s.server && !at.Before(end)
	}, err
}

// Tables implements replicate.Source.
func (s *Source) Tables(ctx context.Context) ([]change.Definition, error) {
	c, err := s.readCatalog(ctx, nil)
	return c.definitions(), err
}
