package testdb

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// Proxy stands before a server, and can fail as a network does. Like any proxy it answers TCP's keepalives.
type Proxy struct {
	Addr string // host:port

	listener net.Listener
	mu       sync.Mutex
	links    []*link
	frozen   bool
	server   string
}

type link struct {
	client, server net.Conn
	silent         atomic.Bool
}

// Relay passes on what one side of a connection sends, until that ends.
type Relay func(to io.Writer, from io.Reader)

func verbatim(to io.Writer, from io.Reader) { _, _ = io.Copy(to, from) }

// StartProxy passes connections on to a server. If relays is not nil, it gives each connection's two directions.
func StartProxy(ctx context.Context, server string, relays func() (requests, replies Relay)) (*Proxy, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{Addr: listener.Addr().String(), listener: listener, server: server}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			requests, replies := Relay(verbatim), Relay(verbatim)
			if relays != nil {
				requests, replies = relays()
			}
			p.serve(ctx, client, requests, replies)
		}
	}()
	return p, nil
}

func (p *Proxy) serve(ctx context.Context, client net.Conn, requests, replies Relay) {
	p.mu.Lock()
	address := p.server
	p.mu.Unlock()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		client.Close()
		return
	}
	l := &link{client: client, server: server}
	p.mu.Lock()
	defer p.mu.Unlock()
	l.silent.Store(p.frozen)
	p.links = append(p.links, l)
	go l.pass(requests, server, client)
	go l.pass(replies, client, server)
}

func (l *link) pass(relay Relay, to, from net.Conn) {
	relay(lossy{to, &l.silent}, from)
	if !l.silent.Load() {
		l.close()
	}
}

func (l *link) close() {
	l.client.Close()
	l.server.Close()
}

type lossy struct {
	to     io.Writer
	silent *atomic.Bool
}

func (l lossy) Write(p []byte) (int, error) {
	if l.silent.Load() {
		return len(p), nil
	}
	return l.to.Write(p)
}

// Silence has the open connections lose all that is sent from now on, their closing too. New ones work.
func (p *Proxy) Silence() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		l.silent.Store(true)
	}
}

// Freeze silences the open connections, and every new one until Thaw.
func (p *Proxy) Freeze() {
	p.mu.Lock()
	p.frozen = true
	p.mu.Unlock()
	p.Silence()
}

// Thaw lets new connections work again.
func (p *Proxy) Thaw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozen = false
}

// Redirect ends the open connections, and passes new ones on to another server, as a load balancer may.
func (p *Proxy) Redirect(server string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.server = server
	for _, l := range p.links {
		l.close()
	}
}

// Close ends every connection.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		l.close()
	}
}

// ReadMySQLPacket returns a packet, with its header of four bytes.
func ReadMySQLPacket(from io.Reader) ([]byte, error) {
	packet := make([]byte, 4)
	if _, err := io.ReadFull(from, packet); err != nil {
		return nil, err
	}
	packet = append(packet, make([]byte, binary.LittleEndian.Uint32(packet)&0xffffff)...)
	_, err := io.ReadFull(from, packet[4:])
	return packet, err
}

// RelayGreetingWithoutTLS passes on a MySQL server's first packet without its offer of TLS, so that a proxy can read the rest.
func RelayGreetingWithoutTLS(client io.Writer, server io.Reader) error {
	packet, err := ReadMySQLPacket(server)
	if err != nil {
		return err
	}
	const greeting, versionAt, toCapabilities, offersTLS = 10, 5, 14, 0x0800
	if packet[4] == greeting {
		capabilities := packet[versionAt+bytes.IndexByte(packet[versionAt:], 0)+toCapabilities:]
		binary.LittleEndian.PutUint16(capabilities, binary.LittleEndian.Uint16(capabilities)&^offersTLS)
	}
	_, err = client.Write(packet)
	return err
}
