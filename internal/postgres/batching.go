package postgres

import (
	"net"
	"time"
)

const (
	batchPause = 2 * time.Millisecond
	batchSize  = 64 << 10
)

// batchingConn pauses after a short read. A WAL sender sends each row on its own, and waking a reader
// for each costs both sides more than the decoding does.
type batchingConn struct {
	net.Conn // embedded, to pass the interface on
	short    bool
}

// NetConn returns the connection beneath.
func (c *batchingConn) NetConn() net.Conn { return c.Conn }

func (c *batchingConn) Read(p []byte) (int, error) {
	if c.short {
		// Go's poller would wake for each packet even while nothing reads.
		wakeAt(c.Conn, batchSize)
		time.Sleep(batchPause)
		wakeAt(c.Conn, 1)
	}
	n, err := c.Conn.Read(p)
	c.short = n < min(len(p), batchSize)
	return n, err
}
