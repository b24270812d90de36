package source

import (
	"context"
	"sync"

	"instep/internal/mysql"
)

// sessions are the idle sessions of snapshots.
type sessions struct {
	mu   sync.Mutex
	idle []*mysql.Conn
}

func (p *sessions) take() *mysql.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	conn := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return conn
}

func (p *sessions) put(conn *mysql.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, conn)
}

func (p *sessions) close() {
	for conn := p.take(); conn != nil; conn = p.take() {
		conn.Close()
	}
}

// session returns one that is fit for a snapshot.
func (s *Source) session(ctx context.Context) (*mysql.Conn, error) {
	if conn := s.sessions.take(); conn != nil {
		return conn, nil
	}
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	// A sink may keep the reader waiting. A key may be a date that no calendar has.
	err = mysql.Run(ctx, conn, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; "+
		"SET lock_wait_timeout = 1, net_write_timeout = 600, sql_mode = 'ALLOW_INVALID_DATES'")
	if err == nil {
		_, err = s.clock(ctx, conn)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
