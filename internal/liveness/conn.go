package liveness

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// sendStep is how much must be sent to count as a sign of life. Less fits in a buffer on the way.
const sendStep = 64 << 10

// Conn is a connection that fails with ErrSilent once it has been found dead.
type Conn struct {
	net.Conn
	watcher *Watcher
	closed  chan struct{}
	closing sync.Once

	session    atomic.Pointer[Session]
	readsAhead atomic.Bool  // a read of the socket does not mean that anyone waits
	waits      atomic.Int32 // calls that are blocked
	signs      atomic.Int64 // of life
	sent       atomic.Int64 // bytes since the last were received
	silent     atomic.Bool  // a whole period has passed in waiting
	dead       atomic.Bool
}

// Watch takes a new socket over.
func (w *Watcher) Watch(socket net.Conn) *Conn {
	c := &Conn{Conn: socket, watcher: w, closed: make(chan struct{})}
	if raw, err := c.SyscallConn(); err == nil {
		// The kernel would take megabytes at once, and a slow upload would look silent while they leave.
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 4*sendStep)
		})
	}
	w.add(c)
	go c.watch()
	return c
}

// Beneath returns the watched connection under any layers, such as TLS.
func Beneath(conn net.Conn) *Conn {
	if layer, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return Beneath(layer.NetConn())
	}
	return conn.(*Conn)
}

// Identify names the connection's session. Until then, silence alone condemns the connection.
func (c *Conn) Identify(session Session) { c.session.Store(&session) }

// Awaited is for a driver that reads the socket in the background, also while it expects nothing. From
// now on only a read of the returned reader counts as waiting.
func (c *Conn) Awaited(r io.Reader) io.Reader {
	c.readsAhead.Store(true)
	return awaited{r, c}
}

type awaited struct {
	io.Reader
	conn *Conn
}

func (a awaited) Read(p []byte) (int, error) {
	a.conn.waits.Add(1)
	defer a.conn.waits.Add(-1)
	return a.Reader.Read(p)
}

func (c *Conn) Read(p []byte) (int, error) {
	if !c.readsAhead.Load() {
		c.waits.Add(1)
		defer c.waits.Add(-1)
	}
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.sent.Store(0)
		c.signs.Add(1)
		c.watcher.reads.Add(1)
	}
	return n, c.explain("read", err)
}

func (c *Conn) Write(p []byte) (written int, err error) {
	c.waits.Add(1)
	defer c.waits.Add(-1)
	for written < len(p) && err == nil {
		step := min(len(p)-written, sendStep)
		after := c.sent.Add(int64(step))
		before := after - int64(step)
		if before == 0 || before/sendStep != after/sendStep { // a new request starts the clock too
			c.signs.Add(1)
		}
		var n int
		n, err = c.Conn.Write(p[written : written+step])
		written += n
	}
	return written, c.explain("write", err)
}

func (c *Conn) explain(operation string, err error) error {
	if err != nil && c.dead.Load() {
		return &net.OpError{Op: operation, Net: c.RemoteAddr().Network(), Addr: c.RemoteAddr(), Err: ErrSilent}
	}
	return err
}

// SyscallConn lets a driver see whether an idle connection has been closed.
func (c *Conn) SyscallConn() (syscall.RawConn, error) { return c.Conn.(syscall.Conn).SyscallConn() }

// Close also has the session ended, if the server may not hear of it.
func (c *Conn) Close() (err error) {
	c.closing.Do(func() {
		close(c.closed)
		c.watcher.remove(c)
		err = c.Conn.Close()
		if session := c.session.Load(); session != nil && (c.silent.Load() || c.watcher.alert()) {
			go c.watcher.reap(*session)
		}
	})
	return err
}

// watch counts periods and not time, so that a process which was itself stopped blames no server.
func (c *Conn) watch() {
	var signs int64
	var quiet, struck int
	var hidden time.Duration // in silence
	for c.sleep() {
		if now := c.signs.Load(); now != signs {
			signs = now
			quiet = 0
			struck = 0
			hidden = 0
			c.silent.Store(false)
			continue
		}
		if c.waits.Load() == 0 {
			continue
		}
		quiet++
		c.silent.Store(true)
		session := c.session.Load()
		if session == nil && quiet >= blindAfter {
			c.condemnBlindly()
		}
		if session == nil || quiet < askAfter {
			continue
		}
		// A server that does not answer takes long enough about it, so the next question follows at once.
		state := Unreachable
		for state == Unreachable && struck < strikes && c.signs.Load() == signs {
			state = c.watcher.probe(*session, false)
			struck++
		}
		switch {
		case state == Working || state == Unknown:
			quiet = 0
			struck = 0
			hidden = 0
		case state == Hidden:
			hidden += time.Duration(quiet) * c.watcher.period()
			quiet, struck = 0, 0
			if hidden >= hiddenAfter*Period {
				c.condemn(c)
			}
		case struck < strikes || c.signs.Load() != signs:
		case state == Unreachable:
			c.condemn(c.watcher.all()...)
		default:
			c.condemn(c)
		}
	}
}

// sleep waits for a period, and reports whether the connection is still open.
func (c *Conn) sleep() bool {
	select {
	case <-c.closed:
		return false
	case <-time.After(c.watcher.period()):
		return true
	}
}

func (c *Conn) condemn(conns ...*Conn) {
	c.watcher.raiseAlert()
	for _, conn := range conns {
		conn.dead.Store(true)
		_ = conn.Close() // its user gets the error
	}
}

// condemnBlindly hurries the next attempts only if the whole server is silent, since it may just be slow.
// A connection on which nothing was asked says nothing: HTTP keeps reading its idle ones.
func (c *Conn) condemnBlindly() {
	if c.sent.Load() > 0 && !c.watcher.alert() && !c.watcher.answers() {
		c.watcher.raiseAlert()
	}
	c.dead.Store(true)
	_ = c.Close() // its user gets the error
}
