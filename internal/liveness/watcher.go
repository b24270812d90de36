// Package liveness ends connections that have gone silent, and spares those that are only slow.
//
// TCP cannot tell the two apart: a proxy that has lost its way and a server that is frozen both answer
// keepalives. So when a client has waited a while without a sign of life, the server is asked about that
// session, over a new connection. If it is at work, the wait goes on for as long as that takes. If it is
// waiting for the client too, or is gone, or the server does not answer, the connection is dead.
//
// The server never learns that a dead connection was closed, and would keep its locks. So its session is
// ended from another connection, though only while it is not at work: a statement is never cut in half.
package liveness

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Period is how often each connection is looked at, and the unit of every other time here. Tests
// shorten it before they connect.
var Period = 4 * time.Second

// These are in periods. With the default, finding a dead connection takes up to 40 s.
const (
	// askAfter is the silence after which the server is asked. Most statements end sooner, and cost no connection.
	askAfter = 3
	// answerWithin bounds one question, with its connecting.
	answerWithin = 2
	// mostBadAnswers is how many answers in a row show that a connection is dead. One may have crossed the server's reply.
	mostBadAnswers = 3
	// unidentifiedAfter is the silence after which a connection is dead if it has no session to ask about.
	unidentifiedAfter = 8
	// hiddenAfter is the silence after which a connection is dead if its session stays hidden: two minutes.
	hiddenAfter = 30
	// alertFor is how long after one is found dead the other connections are suspect, and are looked at alertPace times as often.
	alertFor  = 15
	alertPace = 8
	// killFor bounds the attempts to end a dead connection's session.
	killFor = 900
)

// ErrSilent is the cause of every failure of a connection that was found dead.
var ErrSilent = errors.New("the connection has gone silent")

// State is what a server says of a session.
type State int

// The states.
const (
	// Unreachable means that the server did not answer.
	Unreachable State = iota
	// Unknown means that it answered and could not tell, as when it has no connection to spare.
	Unknown
	// Hidden means that it does not show the session, and may never. Such a wait has an end.
	Hidden
	// Working includes waiting for a lock.
	Working
	// Idle means that the session waits for its client to send or to receive.
	Idle
	Gone
)

// Session is the server's end of a connection.
type Session interface {
	// Probe asks for its state over a new connection, and if end is set, ends it if it is Idle.
	Probe(ctx context.Context, end bool) State
}

// Watcher watches the connections to one server. Its zero value is ready for use.
type Watcher struct {
	// Answers, if set, reports whether a server without sessions answers on a new connection.
	Answers func(context.Context) bool

	reads atomic.Int64 // that brought data, on any connection

	mu         sync.Mutex
	conns      map[*Conn]bool
	alertUntil time.Time
}

func (w *Watcher) add(c *Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.conns == nil {
		w.conns = map[*Conn]bool{}
	}
	w.conns[c] = true
}

func (w *Watcher) remove(c *Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.conns, c)
}

func (w *Watcher) all() []*Conn {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.conns))
}

// startAlert has all connections looked at more often for a while. It does not prolong an alert, so
// that a server which is merely overloaded gets its full time again.
func (w *Watcher) startAlert() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Now().After(w.alertUntil) {
		w.alertUntil = time.Now().Add(alertFor * Period)
	}
}

func (w *Watcher) onAlert() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Now().Before(w.alertUntil)
}

func (w *Watcher) period() time.Duration {
	if w.onAlert() {
		return Period / alertPace
	}
	return Period
}

func (w *Watcher) probe(session Session, end bool) State {
	ctx, cancel := context.WithTimeout(context.Background(), answerWithin*Period)
	defer cancel()
	reads := w.reads.Load()
	state := session.Probe(ctx, end)
	if state == Unreachable && w.reads.Load() != reads {
		return Unknown // the server is alive, and only takes no new connection
	}
	return state
}

func (w *Watcher) answers() bool {
	ctx, cancel := context.WithTimeout(context.Background(), answerWithin*Period)
	defer cancel()
	return w.Answers != nil && w.Answers(ctx)
}

// killSession ends the session of a connection whose closing may not have reached the server.
func (w *Watcher) killSession(session Session) {
	for deadline := time.Now().Add(killFor * Period); time.Now().Before(deadline); time.Sleep(w.period()) {
		state := w.probe(session, true)
		if state == Gone || state == Hidden {
			return
		}
	}
}

// closeDead closes connections that have been found dead, and starts an alert.
func (w *Watcher) closeDead(conns ...*Conn) {
	w.startAlert()
	for _, conn := range conns {
		conn.dead.Store(true)
		_ = conn.Close() // its user gets the error
	}
}
