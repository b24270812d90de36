package snapshot

import (
	"context"
	"sync"

	"instep/internal/mysql"
	"instep/internal/mysql/source/server"
)

// sessions are the idle sessions of snapshots.
type sessions struct {
	mu   sync.Mutex
	idle []*mysql.Conn
}

func (s *sessions) take() *mysql.Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.idle) == 0 {
		return nil
	}
	conn := s.idle[len(s.idle)-1]
	s.idle = s.idle[:len(s.idle)-1]
	return conn
}

func (s *sessions) put(conn *mysql.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = append(s.idle, conn)
}

func (s *sessions) close() {
	for conn := s.take(); conn != nil; conn = s.take() {
		conn.Close()
	}
}

// get returns a session that is fit for a snapshot.
func (s *sessions) get(ctx context.Context, srv *server.Server) (*mysql.Conn, error) {
	conn := s.take()
	if conn != nil {
		return conn, nil
	}
	conn, err := srv.DB.Conn(ctx)
	if err != nil {
		return nil, err
	}
	if err := prepare(ctx, srv, conn); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func prepare(ctx context.Context, srv *server.Server, conn *mysql.Conn) error {
	// A sink may keep the reader waiting. A key may be a date that no calendar has.
	err := mysql.Run(ctx, conn, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; "+
		"SET lock_wait_timeout = 1, net_write_timeout = 600, sql_mode = 'ALLOW_INVALID_DATES'")
	if err != nil {
		return err
	}
	_, err = srv.Clock(ctx, conn) // which fails on another server
	return err
}
