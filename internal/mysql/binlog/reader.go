package binlog

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"instep/internal/liveness"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// heartbeat also bounds how long a reader is unaware of transactions that the server has skipped.
const heartbeat = 250 * time.Millisecond

// Start is where to begin reading: after a set of transactions if there is one, else at a position.
type Start struct {
	Position Position
	After    GTIDs
}

// Listen passes the log's events to the listener until the context ends or something fails.
// The listener may block for as long as it likes.
func Listen(ctx context.Context, db *mysql.DB, from Start, listener Listener) error {
	cfg, err := transport(ctx, db)
	if err != nil {
		return err
	}
	conn, stop, err := dial(ctx, db.Address, cfg)
	if err != nil {
		return fmt.Errorf("%w: cannot read the binary log: %w", mysql.ErrLost, err)
	}
	defer stop()
	if err := requestDump(conn, from); err != nil {
		return fmt.Errorf("%w: cannot request the binary log: %w", mysql.ErrLost, err)
	}
	d := &decoder{listener: listener, at: from.Position, skipped: map[uint64]bool{}}
	defer d.close()
	in := &packetBuffer{decoder: d}
	for {
		in.reset()
		if err := conn.ReadPacketTo(in); err != nil || len(in.packet) == 0 {
			return fmt.Errorf("%w while reading the binary log", mysql.ErrLost)
		}
		switch packet := in.packet; packet[0] {
		case protocol.OK_HEADER:
			if err := d.event(packet[1:]); err != nil {
				return fmt.Errorf("binary log at %s:%d: %w", d.at.File, d.at.Offset, err)
			}
		case protocol.ERR_HEADER:
			return fmt.Errorf("%w while reading the binary log: %w", mysql.ErrLost, conn.HandleErrorPacket(packet))
		default:
			return fmt.Errorf("%w: the server ended the binary log", mysql.ErrLost)
		}
	}
}

// Refusal returns the server's words if it cannot send its log from where it was asked to, or else "".
func Refusal(err error) string {
	if e, ok := errors.AsType[*protocol.MyError](err); ok && e.Code == protocol.ER_MASTER_FATAL_ERROR_READING_BINLOG {
		return e.Message
	}
	return ""
}

// transport returns the settings to connect with. Where TLS is only preferred, that is whatever the
// driver has chosen, since this client cannot fall back by itself.
func transport(ctx context.Context, db *mysql.DB) (*driver.Config, error) {
	cfg := db.Address.Config()
	if cfg.TLS == nil || !cfg.AllowFallbackToPlaintext {
		return cfg, nil
	}
	cipher, err := mysql.QueryRow(ctx, db, "SHOW SESSION STATUS LIKE 'Ssl_cipher'")
	if err == nil && cipher.Text(1) == "" {
		cfg.TLS = nil
	}
	return cfg, err
}

// dial connects, and closes the socket when the context ends or stop is called.
func dial(ctx context.Context, address mysql.Address, cfg *driver.Config) (conn *client.Conn, stop func(), err error) {
	socket, err := address.Dial(ctx)
	if err != nil {
		return nil, nil, err
	}
	ctx, stop = context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	conn, err = client.ConnectWithDialer(ctx, cfg.Net, cfg.Addr, cfg.User, cfg.Passwd, "",
		func(context.Context, string, string) (net.Conn, error) { return socket, nil },
		func(c *client.Conn) error {
			if cfg.TLS != nil {
				c.SetTLSConfig(cfg.TLS)
			}
			return nil
		})
	if err != nil {
		stop()
		return nil, nil, err
	}
	if err := identify(conn, socket, address); err != nil {
		stop()
		return nil, nil, err
	}
	return conn, stop, nil
}

func identify(conn *client.Conn, socket *liveness.Conn, address mysql.Address) error {
	result, err := conn.Execute(mysql.IdentitySQL)
	if err != nil {
		return err
	}
	row := result.Values[0]
	socket.Identify(address.Thread(string(row[0].AsString()), string(row[1].AsString())))
	return nil
}

func requestDump(conn *client.Conn, from Start) error {
	// A long write timeout lets the handler hold the log back while an index is built.
	settings := fmt.Sprintf("SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', @mariadb_slave_capability = 4, "+
		"@master_heartbeat_period = %[1]d, @source_heartbeat_period = %[1]d, net_write_timeout = 31536000", heartbeat.Nanoseconds())
	if set, ok := from.After.(mariaGTIDs); ok {
		settings += ", @slave_connect_state = " + syntax.Literal(set.String())
	}
	if _, err := conn.Execute(settings); err != nil {
		return err
	}
	conn.ResetSequence()
	return conn.WritePacket(dumpCommand(from))
}

// dumpCommand is the packet that asks for the log, with room for its header.
func dumpCommand(from Start) []byte {
	const firstOffset, noFlags = 4, 0
	// The server disconnects any other reader with the same id, so it must not be a replica's.
	serverID := 1<<31 + rand.Uint32N(1<<30)
	le := binary.LittleEndian
	packet := make([]byte, 4)
	set, byGTID := from.After.(*mysqlGTIDs)
	if !byGTID {
		packet = append(packet, protocol.COM_BINLOG_DUMP)
		packet = le.AppendUint32(packet, uint32(max(from.Position.Offset, firstOffset)))
		packet = le.AppendUint16(packet, noFlags)
		packet = le.AppendUint32(packet, serverID)
		return append(packet, from.Position.File...)
	}
	encoded := set.merged().Encode()
	packet = append(packet, protocol.COM_BINLOG_DUMP_GTID)
	packet = le.AppendUint16(packet, noFlags)
	packet = le.AppendUint32(packet, serverID)
	packet = le.AppendUint32(packet, 0) // the length of a file's name
	packet = le.AppendUint64(packet, firstOffset)
	packet = le.AppendUint32(packet, uint32(len(encoded)))
	return append(packet, encoded...)
}
