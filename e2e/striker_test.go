package e2e

import (
	"bytes"
	"io"
	"net"
	"regexp"
	"slices"
	"sync"
	"time"
)

// step is something that instep does to a copy. Its name must be the same in every run that takes it.
type step struct {
	name string
	// repeats says that a run may take it many times, which are then told apart by the one before.
	repeats bool
}

// stepReader finds the steps in what a client sends on one connection.
type stepReader func(data []byte) []step

// striker sends SIGKILL as soon as instep has taken a step that no earlier run took, so runs that
// follow each other die at every step in turn.
type striker struct {
	// stride and offset thin that to the steps whose number leaves that remainder.
	stride, offset int

	mu       sync.Mutex
	victim   *process
	seen     map[string]bool
	previous string // the victim's last step that repeats
	kills    int
	sent     bytes.Buffer // through between
}

// stateContent tells one write of a copy's state from another.
var stateContent = regexp.MustCompile(`"(phase|name|table|native|cursor)":"[^"]*"`)

// hiddenTable matches the name of a table that a Postgres copy is loading. Each run gives it another.
var hiddenTable = regexp.MustCompile(`instep_[0-9a-f]{8}_\d+_\d+`)

func stateIn(data []byte) string {
	content := stateContent.FindAll(hiddenTable.ReplaceAll(data, nil), -1)
	slices.SortFunc(content, bytes.Compare)
	return string(bytes.Join(content, nil))
}

// aim starts a process, at which the striker then strikes.
func (s *striker) aim(start func() (*process, error)) (p *process, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, err = start()
	s.victim, s.previous = p, ""
	return p, err
}

// took is told of the victim's steps, with mu held, and reports whether it lives on.
func (s *striker) took(steps ...step) (alive bool) {
	if s.victim == nil {
		return true
	}
	alive = true
	for _, step := range steps {
		name := step.name
		if step.repeats {
			name, s.previous = s.previous+name, name
		}
		if !s.seen[name] {
			alive = alive && len(s.seen)%s.stride != s.offset
			s.seen[name] = true
		}
	}
	if !alive {
		s.victim.kill()
		s.victim = nil
		s.kills++
	}
	return alive
}

func (s *striker) allSent() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent.String()
}

// between returns an address that leads to a server through the striker, or without one the server's own.
func (s *striker) between(r *route, server string, newReader func() stepReader) (string, error) {
	if s == nil {
		return server, nil
	}
	listener, err := new(net.ListenConfig).Listen(r.ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	r.cleanup = append(r.cleanup, func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go s.serve(r, client, server, newReader())
		}
	}()
	return listener.Addr().String(), nil
}

func (s *striker) serve(r *route, client net.Conn, address string, read stepReader) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(r.ctx, "tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	var answers sync.Mutex
	go func() { _, _ = io.Copy(gatedWriter{client, &answers}, server) }()
	s.mu.Lock()
	owner := s.victim
	s.mu.Unlock()
	for buffer := make([]byte, 1<<20); ; {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		answers.Lock()
		alive := s.forward(server, buffer[:n], read, owner)
		answers.Unlock()
		if !alive {
			_, _ = io.Copy(io.Discard, client)
			time.Sleep(lingering)
			return
		}
	}
}

// lingering is how long a dead client's connection stays open, since closing it would cancel its statement.
const lingering = 200 * time.Millisecond

func (s *striker) forward(server net.Conn, data []byte, read stepReader, owner *process) (alive bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if owner != s.victim {
		return false
	}
	s.sent.Write(data)
	_, err := server.Write(data)
	return s.took(read(data)...) && err == nil
}
