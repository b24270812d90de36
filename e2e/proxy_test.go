package e2e

import (
	"encoding/binary"
	"io"
	"net"
	"sync"

	"instep/internal/testdb"
)

// proxy stands between instep and the server, so that a test can strike at a chosen statement.
type proxy struct {
	listener net.Listener
	// intercept sees each query, and returns the text to send on. If it also returns a strike,
	// that is called as soon as the text is sent, and the client never sees the answer.
	intercept func(query string) (send string, strike func())

	mu      sync.Mutex
	clients []net.Conn
}

func (w *world) startProxy(intercept func(string) (string, func())) (*proxy, error) {
	listener, err := new(net.ListenConfig).Listen(w.ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &proxy{listener: listener, intercept: intercept}
	w.cleanup = append(w.cleanup, func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.mu.Lock()
			p.clients = append(p.clients, client)
			p.mu.Unlock()
			go p.serve(w, client)
		}
	}()
	return p, nil
}

// cut closes every connection.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, client := range p.clients {
		_ = client.Close()
	}
	p.clients = nil
}

func (p *proxy) serve(w *world, client net.Conn) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(w.ctx, "tcp", w.server.Addr)
	if err != nil {
		return
	}
	defer server.Close()
	var answers sync.Mutex
	go func() {
		defer client.Close()
		if testdb.RelayGreetingWithoutTLS(client, server) == nil {
			_, _ = io.Copy(gatedWriter{client, &answers}, server)
		}
	}()
	const comQuery = 3
	for header := make([]byte, 4); ; {
		if _, err := io.ReadFull(client, header); err != nil {
			return
		}
		payload := make([]byte, binary.LittleEndian.Uint32(header)&0xffffff)
		if _, err := io.ReadFull(client, payload); err != nil {
			return
		}
		var strike func()
		if header[3] == 0 && len(payload) > 0 && payload[0] == comQuery {
			var query string
			p.mu.Lock()
			query, strike = p.intercept(string(payload[1:]))
			p.mu.Unlock()
			payload = append(payload[:1], query...)
			binary.LittleEndian.PutUint32(header, uint32(len(payload)))
		}
		answers.Lock()
		_, err := server.Write(append(header[:4:4], payload...))
		if strike != nil {
			strike()
		}
		answers.Unlock()
		if err != nil {
			return
		}
	}
}

type gatedWriter struct {
	to   io.Writer
	gate *sync.Mutex
}

func (g gatedWriter) Write(p []byte) (int, error) {
	g.gate.Lock()
	defer g.gate.Unlock()
	return g.to.Write(p)
}
