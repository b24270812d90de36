package postgres

import (
	"net"
	"time"
)

const (
	gatherPause = 2 * time.Millisecond
	gatherSize  = 64 << 10
)

// gatherer pauses after a short read. A WAL sender sends each row on its own, and waking a reader
// for each costs both sides more than the decoding does.
type gatherer struct {
	net.Conn
	short bool
}

// NetConn returns the connection beneath.
func (g *gatherer) NetConn() net.Conn { return g.Conn }

func (g *gatherer) Read(p []byte) (int, error) {
	if g.short {
		// Go's poller would wake for each packet even while nothing reads.
		wakeAt(g.Conn, gatherSize)
		time.Sleep(gatherPause)
		wakeAt(g.Conn, 1)
	}
	n, err := g.Conn.Read(p)
	g.short = n < min(len(p), gatherSize)
	return n, err
}
