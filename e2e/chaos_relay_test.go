package e2e

import (
	"io"
	"net"
	"strings"
	"sync"
	"time"
)

// relay is the network between one of instep's commands and all its servers. It counts what the
// command sends, so that a history can strike at a place in the work and not at a time.
type relay struct {
	// addresses puts the relay's in place of the servers'.
	addresses *strings.Replacer

	mu    sync.Mutex
	links map[*wire]bool
	trap  *trap
}

type wire struct {
	client, server net.Conn
	linger         time.Duration // for which the server does not learn that the client has gone
}

type trap struct {
	packets int
	strike  func()
	sprung  chan struct{}
}

func startRelay(r *route, servers ...string) (*relay, error) {
	via := &relay{links: map[*wire]bool{}}
	var pairs []string
	for _, server := range servers {
		listener, err := new(net.ListenConfig).Listen(r.ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		r.cleanup, pairs = append(r.cleanup, func() { _ = listener.Close() }), append(pairs, server, listener.Addr().String())
		go func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				go via.serve(r, client, server)
			}
		}()
	}
	via.addresses = strings.NewReplacer(pairs...)
	return via, nil
}

func (via *relay) serve(r *route, client net.Conn, address string) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(r.ctx, "tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	l := &wire{client: client, server: server}
	via.mu.Lock()
	via.links[l] = true
	via.mu.Unlock()
	var answers sync.Mutex
	go func() {
		defer client.Close()
		_, _ = io.Copy(gatedWriter{client, &answers}, server)
	}()
	for buffer := make([]byte, 64<<10); err == nil; {
		var n int
		n, err = client.Read(buffer)
		if err != nil {
			break
		}
		t := via.count()
		if t != nil {
			answers.Lock() // the server gets the packet, and the client never gets the answer
		}
		_, err = server.Write(buffer[:n])
		if t != nil {
			t.strike()
			answers.Unlock()
			close(t.sprung)
		}
	}
	via.mu.Lock()
	delete(via.links, l)
	linger := l.linger
	via.mu.Unlock()
	time.Sleep(linger)
}

// count notes a packet, and returns the trap that it springs.
func (via *relay) count() *trap {
	via.mu.Lock()
	defer via.mu.Unlock()
	t := via.trap
	if t == nil {
		return nil
	}
	t.packets--
	if t.packets > 0 {
		return nil
	}
	via.trap = nil
	return t
}

// strikeAfter strikes once a process has sent so many more packets, unless it exits first. One that
// has little to say is struck after a while.
func (via *relay) strikeAfter(packets int, p *process, strike func()) {
	const quiet = 5 * time.Second
	t := &trap{packets, strike, make(chan struct{})}
	via.mu.Lock()
	via.trap = t
	via.mu.Unlock()
	select {
	case <-t.sprung:
		return
	case <-p.exited:
	case <-time.After(quiet):
	}
	via.mu.Lock()
	unsprung := via.trap == t
	via.trap = nil
	via.mu.Unlock()
	if unsprung {
		strike()
	} else {
		<-t.sprung
	}
}

// cut ends every connection. The servers notice after the delay.
func (via *relay) cut(delay time.Duration) {
	via.mu.Lock()
	defer via.mu.Unlock()
	for l := range via.links {
		l.linger = delay
		_ = l.client.Close()
		if delay == 0 {
			_ = l.server.Close()
		}
	}
}
