package alter_test

import (
	"io"
	"net"
	"strings"
	"testing"

	"instep/internal/postgres"
	"instep/internal/postgres/alter"
)

// withoutGoodbye passes on all of a client's messages but Terminate.
type withoutGoodbye struct{ server net.Conn }

func (w withoutGoodbye) Write(message []byte) (int, error) {
	if string(message) == "X\x00\x00\x00\x04" {
		return len(message), nil
	}
	return w.server.Write(message)
}

// lingeringRelay returns an address whose sessions outlive their clients, as on a server that is too busy to end them.
func lingeringRelay(t *testing.T, serverAddr string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", serverAddr)
			if err != nil {
				return
			}
			go func() { _, _ = io.Copy(withoutGoodbye{server}, client) }()
			go func() { _, _ = io.Copy(client, server) }() // ends when the server stops
		}
	}()
	return listener.Addr().String()
}

// An apply claims a subscriber again for each of its turns, and must not meet its own last session.
func TestClaimEndsWithClose(t *testing.T) {
	t.Parallel()
	server, _, _ := startServer(t)
	url := strings.Replace(server.URL("postgres"), server.Addr, lingeringRelay(t, server.Addr), 1)
	address, err := postgres.ParseAddress(url)
	must(t, err)
	for range 2 {
		holder, err := alter.Open(t.Context(), alter.Config{Address: address})
		must(t, err)
		_, err = holder.Claim(t.Context(), "run", nil)
		holder.Close()
		must(t, err)
	}
}
