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

// Identify names the connection's session. Until then, silence alone counts as its death.
func (c *Conn) Identify(session Session) { c.session.Store(&session) }

// Awaited is for a driver that reads the socket in the background, also while it expects nothing. From
// now on only a read of the returned reader counts as waiting.
func (c *Conn) Awaited(r io.Reader) io.Reader {
	c.readsAhead.Store(true)
	return awaited{r, c}
}

type awaited struct {
	from io.Reader
	conn *Conn
}

func (a awaited) Read(p []byte) (int, error) {
	a.conn.waits.Add(1)
	defer a.conn.waits.Add(-1)
	return a.from.Read(p)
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
		if session := c.session.Load(); session != nil && (c.silent.Load() || c.watcher.onAlert()) {
			go c.watcher.killSession(*session)
		}
	})
	return err
}

// silence is what has been seen of a connection since its last sign of life, or since the server said that it was at work.
type silence struct {
	// periods have passed in waiting, and badAnswers have come in a row.
	periods, badAnswers int
	// hidden is how long its session has been Hidden.
	hidden time.Duration
}

// watch counts periods and not time, so that a process which was itself stopped blames no server.
func (c *Conn) watch() {
	var signs int64
	var s silence
	for c.sleep() {
		if now := c.signs.Load(); now != signs {
			signs = now
			s = silence{}
			c.silent.Store(false)
			continue
		}
		if c.waits.Load() == 0 {
			continue
		}
		s.periods++
		c.silent.Store(true)
		session := c.session.Load()
		switch {
		case session == nil && s.periods >= unidentifiedAfter:
			c.closeUnidentified()
		case session != nil && s.periods >= askAfter:
			c.askServer(*session, &s, signs)
		}
	}
}

// askServer asks about a silent connection's session, and acts on the answer. Signs is their count when the silence began.
func (c *Conn) askServer(session Session, s *silence, signs int64) {
	// A server that does not answer takes long enough about it, so the next question follows at once.
	state := Unreachable
	for state == Unreachable && s.badAnswers < mostBadAnswers && c.signs.Load() == signs {
		state = c.watcher.probe(session, false)
		s.badAnswers++
	}
	switch {
	case state == Working || state == Unknown:
		*s = silence{}
	case state == Hidden:
		*s = silence{hidden: s.hidden + time.Duration(s.periods)*c.watcher.period()}
		if s.hidden >= hiddenAfter*Period {
			c.watcher.closeDead(c)
		}
	case s.badAnswers < mostBadAnswers || c.signs.Load() != signs:
	case state == Unreachable:
		c.watcher.closeDead(c.watcher.all()...)
	default:
		c.watcher.closeDead(c)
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

// closeUnidentified closes a silent connection that has no session. It starts an alert only if the whole
// server is silent, since this request may just be slow. A connection on which nothing was asked says
// nothing: HTTP keeps reading its idle ones.
func (c *Conn) closeUnidentified() {
	if c.sent.Load() > 0 && !c.watcher.onAlert() && !c.watcher.answers() {
		c.watcher.startAlert()
	}
	c.dead.Store(true)
	_ = c.Close() // its user gets the error
}
