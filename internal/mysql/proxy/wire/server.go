package wire

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/packet"
	driver "github.com/go-sql-driver/mysql"
	"github.com/pingcap/tidb/pkg/parser/charset"

	"instep/internal/liveness"
	"instep/internal/mysql"
)

// greetingTimeout bounds the wait for a server that has accepted a connection, and for its verdict on a login.
const greetingTimeout = 30 * time.Second

// Server is the session on the real server that stands for one connection of the child.
// It never has CLIENT_MULTI_STATEMENTS, so no statement can run unseen behind another.
type Server struct {
	// ID is the server's connection id.
	ID int64
	// Status has the lasting flags of the latest answer that had any.
	Status uint16

	conn    *client.Conn
	release func() // closes the socket
	scratch []byte
	lost    bool
}

// socket is a connection to the server that is closed by release, or when its context ends.
type socket struct {
	conn    *liveness.Conn
	release func()
}

func dial(ctx context.Context, address mysql.Address) (socket, greeting, error) {
	conn, err := address.Dial(ctx)
	if err != nil {
		return socket{}, greeting{}, fmt.Errorf("cannot connect to %s: %w", address, err)
	}
	ctx, release := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	timer := time.AfterFunc(greetingTimeout, release)
	defer timer.Stop()
	var hello greeting
	payload, err := packet.NewTLSConn(conn).ReadPacket()
	if err == nil {
		hello, err = parseGreeting(payload)
	}
	if err != nil {
		release()
		return socket{}, greeting{}, fmt.Errorf("cannot connect to %s: %w", address, err)
	}
	return socket{conn, release}, hello, nil
}

// logIn answers a greeting with the target's account, and with what the child has asked for.
func logIn(ctx context.Context, address mysql.Address, to socket, hello greeting, asked login) (*Server, error) {
	timer := time.AfterFunc(greetingTimeout, to.release)
	defer timer.Stop()
	cfg := address.Config()
	if cfg.AllowFallbackToPlaintext && hello.capabilities&protocol.CLIENT_SSL == 0 {
		cfg.TLS = nil
	}
	n := len(hello.payload)
	again := readFrom{to.conn, io.MultiReader(bytes.NewReader(append([]byte{byte(n), byte(n >> 8), byte(n >> 16), 0}, hello.payload...)), to.conn)}
	conn, err := client.ConnectWithDialer(ctx, cfg.Net, cfg.Addr, cfg.User, cfg.Passwd, asked.database,
		func(context.Context, string, string) (net.Conn, error) { return again, nil },
		func(c *client.Conn) error {
			if cfg.TLS != nil {
				c.SetTLSConfig(cfg.TLS)
			}
			c.SetAttributes(map[string]string{"program_name": "instep exec"})
			return negotiate(c, hello, asked)
		})
	if refusal, ok := errors.AsType[*protocol.MyError](err); ok {
		to.release()
		return nil, &driver.MySQLError{Number: refusal.Code, SQLState: [5]byte([]byte(refusal.State + "HY000")), Message: refusal.Message}
	}
	if err != nil {
		to.release()
		return nil, fmt.Errorf("cannot connect to %s: %w", address, err)
	}
	s := &Server{ID: int64(hello.session), conn: conn, release: to.release, scratch: make([]byte, headerSize)}
	if err := s.setUp(address, to.conn); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func negotiate(c *client.Conn, hello greeting, asked login) error {
	c.UnsetCapability(protocol.CLIENT_DEPRECATE_EOF)
	c.UnsetCapability(protocol.CLIENT_QUERY_ATTRIBUTES)
	wanted := asked.capabilities & passedOn
	if asked.capabilities&protocol.CLIENT_MULTI_STATEMENTS != 0 {
		wanted |= protocol.CLIENT_MULTI_RESULTS
	}
	for flag := uint32(1); flag != 0; flag <<= 1 {
		if wanted&hello.capabilities&flag == 0 {
			continue
		}
		if err := c.SetCapability(flag); err != nil {
			return err
		}
	}
	// A server gives its own collation to a client that asks for none, or for an unknown one.
	for _, id := range []uint8{asked.collation, hello.collation} {
		collation, err := charset.GetCollationByID(int(id))
		if err == nil {
			return c.SetCollation(collation.Name)
		}
	}
	return nil
}

// setUp has the socket watched for silence, and sets the variables that the target's address has as options.
func (s *Server) setUp(address mysql.Address, socket *liveness.Conn) error {
	identity, err := s.QueryRow(mysql.IdentitySQL + " LIMIT 1")
	if err != nil {
		return err
	}
	socket.Identify(address.Thread(identity[0], identity[1]))
	params := address.Config().Params
	for _, name := range slices.Sorted(maps.Keys(params)) {
		if err := s.Run("SET " + name + " = " + params[name]); err != nil {
			return err
		}
	}
	return nil
}

// Close ends the session, if there is one.
func (s *Server) Close() {
	if s == nil {
		return
	}
	timer := time.AfterFunc(time.Second, s.release)
	defer timer.Stop()
	_ = s.conn.Quit() // a broken connection is as good as closed
	s.release()
}

// Lost reports whether an exchange has been cut short, so that the session is of no use.
func (s *Server) Lost() bool { return s.lost }

// InTransaction reports whether a statement would be part of a longer transaction.
func (s *Server) InTransaction() bool {
	return s.Status&protocol.SERVER_STATUS_IN_TRANS != 0 || s.Status&protocol.SERVER_STATUS_AUTOCOMMIT == 0
}

// Query runs one of instep's own statements, whose result is known to be small. NULL reads as "".
func (s *Server) Query(sql string) (columns []string, rows [][]string, err error) {
	var reply Reply
	outcome, err := s.Exchange(Query(sql), &reply, false)
	if err != nil {
		return nil, nil, err
	}
	if outcome.Err != nil {
		return nil, nil, outcome.Err
	}
	return reply.table()
}

// QueryRow is Query for a statement that gives one row.
func (s *Server) QueryRow(sql string) ([]string, error) {
	_, rows, err := s.Query(sql)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, errors.New("the server returned no row for " + sql)
	}
	return rows[0], nil
}

// Run is Query for a statement whose result does not matter.
func (s *Server) Run(sql string) error {
	_, _, err := s.Query(sql)
	return err
}

// Ping keeps the session from timing out.
func (s *Server) Ping() error {
	_, err := s.Exchange([]byte{protocol.COM_PING}, Discard{}, false)
	return err
}

// Parse returns what the server says to a statement without running it.
func (s *Server) Parse(sql string) (Outcome, error) {
	outcome, err := s.Exchange(append([]byte{protocol.COM_STMT_PREPARE}, sql...), Discard{}, false)
	if err != nil || outcome.Err != nil {
		return outcome, err
	}
	return s.Exchange(append([]byte{protocol.COM_STMT_CLOSE}, outcome.Prepared[:]...), Discard{}, false)
}

// Query returns the command that runs a statement.
func Query(sql string) []byte { return append([]byte{protocol.COM_QUERY}, sql...) }
