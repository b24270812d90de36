package binlog

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"instep/internal/mysql"
)

const (
	heartbeat = 5 * time.Second
	// silence is how long without even a heartbeat the server counts as gone.
	silence = 12 * heartbeat
)

// Read passes the log's events to the handler, from a position on, until the context ends or
// something fails. The handler may block for as long as it likes.
func Read(ctx context.Context, db *mysql.DB, from Position, handler Handler) error {
	cfg, err := transport(ctx, db)
	if err != nil {
		return err
	}
	conn, stop, err := dial(ctx, cfg)
	if err != nil {
		return fmt.Errorf("%w: cannot read the binary log: %w", mysql.ErrLost, err)
	}
	defer stop()
	if err := requestDump(conn, from); err != nil {
		return fmt.Errorf("%w: cannot request the binary log: %w", mysql.ErrLost, err)
	}
	d := newDecoder(from, handler)
	defer d.close()
	for in := (&inbox{decoder: d}); ; in.empty() {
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

// transport returns the settings to connect with. With tls=preferred that is whatever the
// driver has settled on, since this client cannot fall back by itself.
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
func dial(ctx context.Context, cfg *driver.Config) (conn *client.Conn, stop func(), err error) {
	ctx, stop = context.WithCancel(ctx)
	conn, err = client.ConnectWithDialer(ctx, cfg.Net, cfg.Addr, cfg.User, cfg.Passwd, "",
		func(ctx context.Context, network, addr string) (net.Conn, error) {
			socket, err := (&net.Dialer{Timeout: cfg.Timeout}).DialContext(ctx, network, addr)
			if err == nil {
				context.AfterFunc(ctx, func() { _ = socket.Close() })
			}
			return socket, err
		},
		func(c *client.Conn) error {
			c.ReadTimeout = silence
			if cfg.TLS != nil {
				c.SetTLSConfig(cfg.TLS)
			}
			return nil
		})
	if err != nil {
		stop()
	}
	return conn, stop, err
}

func requestDump(conn *client.Conn, from Position) error {
	// A long write timeout lets the handler hold the log back while an index is built.
	_, err := conn.Execute(fmt.Sprintf("SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', "+
		"@master_heartbeat_period = %[1]d, @source_heartbeat_period = %[1]d, net_write_timeout = 31536000", heartbeat.Nanoseconds()))
	if err != nil {
		return err
	}
	// The server disconnects any other reader with the same id, so it must not be a replica's.
	serverID := 1<<31 + rand.Uint32N(1<<30)
	request := append(make([]byte, 4), protocol.COM_BINLOG_DUMP) // after room for the packet header
	request = binary.LittleEndian.AppendUint32(request, uint32(from.Offset))
	request = binary.LittleEndian.AppendUint16(request, 0)
	request = binary.LittleEndian.AppendUint32(request, serverID)
	conn.ResetSequence()
	return conn.WritePacket(append(request, from.File...))
}
