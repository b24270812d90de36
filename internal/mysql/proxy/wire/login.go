// Package wire is the two ends of a proxied MySQL connection: a Child that has logged in, and its session on the Server.
//
// Both ends agree on the same capabilities, so packets pass from one to the other unchanged. The framing, the
// scrambles and the login on the server are go-mysql's. Its own server would make up the connection id and hide
// capabilities such as CLIENT_FOUND_ROWS, so the child is greeted here, with the words of the real server.
package wire

import (
	"bytes"
	"context"
	"crypto/subtle"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/packet"

	"instep/internal/mysql"
)

const (
	// loginTimeout is below the server's connect_timeout, which runs meanwhile.
	loginTimeout = 5 * time.Second
	// maxLoginBytes bounds what is read from a connection that has not given the password.
	maxLoginBytes = 128 << 10

	// passedOn are the capabilities that change what the server does or sends. The session gets them if the child asks.
	passedOn = protocol.CLIENT_FOUND_ROWS | protocol.CLIENT_IGNORE_SPACE | protocol.CLIENT_LOCAL_FILES |
		protocol.CLIENT_MULTI_RESULTS | protocol.CLIENT_PS_MULTI_RESULTS | protocol.CLIENT_SESSION_TRACK
	// offered are those that the child is shown, if the server has them.
	offered = passedOn | protocol.CLIENT_LONG_PASSWORD | protocol.CLIENT_LONG_FLAG | protocol.CLIENT_CONNECT_WITH_DB |
		protocol.CLIENT_PROTOCOL_41 | protocol.CLIENT_TRANSACTIONS | protocol.CLIENT_SECURE_CONNECTION |
		protocol.CLIENT_MULTI_STATEMENTS | protocol.CLIENT_PLUGIN_AUTH | protocol.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA
)

// ErrNotAdmitted is for a connection that has left, or has not given the password.
var ErrNotAdmitted = errors.New("the connection was not admitted")

// Gate admits the child's connections, and logs each in on the server.
type Gate struct {
	Address  mysql.Address
	Password string
	// TLS is offered to the child, since some clients insist on it.
	TLS *tls.Config
	// Admitted is called once a connection has given the password.
	Admitted func()
}

// login is what a child has asked for.
type login struct {
	capabilities uint32
	collation    uint8
	user         string
	database     string
	plugin       string
	scramble     []byte
}

// Admit logs a connection in. The server's socket is closed when the context ends.
func (g *Gate) Admit(ctx context.Context, conn net.Conn) (*Child, *Server, error) {
	socket, hello, err := dial(ctx, g.Address)
	if err != nil {
		_ = NewChild(conn, 0).Refuse(err) // the child may have left
		return nil, nil, err
	}
	h := newHandshake(conn)
	asked, err := h.authenticate(g, hello)
	if err != nil {
		// The server blocks a host that leaves too many logins unfinished.
		server, _ := logIn(ctx, g.Address, socket, hello, login{})
		server.Close()
		return nil, nil, ErrNotAdmitted
	}
	g.Admitted()
	child := NewChild(h.conn, asked.capabilities)
	child.packets.Sequence = h.packets.Sequence
	server, err := logIn(ctx, g.Address, socket, hello, asked)
	if err != nil {
		_ = child.Refuse(err) // the child may have left
		if mysql.Is(err, mysql.ErLogin...) {
			return nil, nil, ErrNotAdmitted // it has asked for a database that it cannot have, as Rails does before it makes one
		}
		return nil, nil, err
	}
	if err := child.Succeed(0, server.Status); err != nil {
		server.Close()
		return nil, nil, ErrNotAdmitted
	}
	return child, server, nil
}

// handshake is a connection whose password is yet to be checked.
type handshake struct {
	conn    net.Conn
	packets *packet.Conn // without a buffer, which would swallow the start of TLS
	salt    []byte
}

func newHandshake(conn net.Conn) *handshake {
	h := &handshake{salt: protocol.RandomBuf(20)}
	h.use(conn, 0)
	return h
}

func (h *handshake) use(conn net.Conn, sequence uint8) {
	h.conn = conn
	h.packets = packet.NewTLSConn(readFrom{conn, io.LimitReader(conn, maxLoginBytes)})
	h.packets.Sequence = sequence
}

func (h *handshake) write(payload []byte) error {
	return h.packets.WritePacket(append(make([]byte, headerSize), payload...))
}

func (h *handshake) authenticate(g *Gate, hello greeting) (login, error) {
	if err := h.conn.SetDeadline(time.Now().Add(loginTimeout)); err != nil {
		return login{}, err
	}
	asked, err := h.greet(hello, g.TLS)
	if err != nil {
		return login{}, err
	}
	known := asked.plugin == protocol.AUTH_NATIVE_PASSWORD || asked.plugin == protocol.AUTH_CACHING_SHA2_PASSWORD
	// A client whose plugin is not the greeting's may wait to be asked.
	if !known || len(asked.scramble) == 0 && asked.capabilities&protocol.CLIENT_PLUGIN_AUTH != 0 {
		if !known {
			asked.plugin = hello.plugin()
		}
		if err := h.write(fmt.Appendf([]byte{protocol.EOF_HEADER}, "%s\x00%s\x00", asked.plugin, h.salt)); err != nil {
			return login{}, err
		}
		asked.scramble, err = h.packets.ReadPacket()
		if err != nil {
			return login{}, err
		}
	}
	if err := h.check(asked, g.Password); err != nil {
		return login{}, err
	}
	return asked, h.conn.SetDeadline(time.Time{})
}

func (h *handshake) greet(hello greeting, settings *tls.Config) (login, error) {
	if err := h.write(hello.forChild(h.salt)); err != nil {
		return login{}, err
	}
	response, err := h.packets.ReadPacket()
	if err != nil {
		return login{}, err
	}
	if len(response) == fixedLoginSize { // it asks for TLS
		h.use(tls.Server(h.conn, settings), h.packets.Sequence)
		response, err = h.packets.ReadPacket()
		if err != nil {
			return login{}, err
		}
	}
	return parseLogin(response)
}

func (h *handshake) check(asked login, password string) error {
	want := protocol.CalcNativePassword(h.salt, []byte(password))
	if asked.plugin == protocol.AUTH_CACHING_SHA2_PASSWORD {
		want = protocol.CalcCachingSha2Password(h.salt, []byte(password))
	}
	if subtle.ConstantTimeCompare(asked.scramble, want) != 1 {
		message := "Access denied for user '" + asked.user + "': instep exec takes only the password in DATABASE_URL or MYSQL_PWD"
		_ = h.write(errorPacket(mysql.Refusal{Code: protocol.ER_ACCESS_DENIED_ERROR, State: "28000"}, message)) // it may have left
		return ErrNotAdmitted
	}
	if asked.plugin == protocol.AUTH_CACHING_SHA2_PASSWORD {
		return h.write([]byte{protocol.MORE_DATE_HEADER, protocol.CACHE_SHA2_FAST_AUTH})
	}
	return nil
}

// fixedLoginSize is that of the capabilities, the largest packet, the collation and the filler.
const fixedLoginSize = 4 + 4 + 1 + 23

func parseLogin(response []byte) (login, error) {
	if len(response) <= fixedLoginSize {
		return login{}, protocol.ErrMalformPacket
	}
	asked := login{capabilities: binary.LittleEndian.Uint32(response), collation: response[8], plugin: protocol.AUTH_NATIVE_PASSWORD}
	var rest []byte
	asked.user, rest = cutString(response[fixedLoginSize:])
	// The two ways to write a length are the same for one as short as a scramble's.
	if len(rest) == 0 || int(rest[0]) >= len(rest) {
		return login{}, protocol.ErrMalformPacket
	}
	end := 1 + int(rest[0])
	asked.scramble = rest[1:end]
	rest = rest[end:]
	if asked.capabilities&protocol.CLIENT_CONNECT_WITH_DB != 0 {
		asked.database, rest = cutString(rest)
	}
	if asked.capabilities&protocol.CLIENT_PLUGIN_AUTH != 0 {
		asked.plugin, _ = cutString(rest)
	}
	return asked, nil
}

// cutString takes text that ends in a zero byte.
func cutString(data []byte) (string, []byte) {
	text, rest, _ := bytes.Cut(data, []byte{0})
	return string(text), rest
}

// readFrom is a connection whose bytes come through a reader.
type readFrom struct {
	net.Conn
	reader io.Reader
}

func (r readFrom) Read(p []byte) (int, error) { return r.reader.Read(p) }
