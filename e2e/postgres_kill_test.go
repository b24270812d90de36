package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"

	"instep/internal/testseed"
)

// What tells the steps of an apply on Postgres apart: the state that each stores, or its slow statement.
var (
	journalWrite = regexp.MustCompile(`COMMENT ON DOMAIN .*"(status|state)":"\w+"`)
	journalState = regexp.MustCompile(`"(capturing|copied|indexed|dual|swapped|committed)":true|"(id|done|led|followed)":"?\w+|"in_flight"|"(status|state|version)":"\w+"|"through":"\[|"walked":\d`)
	slowStep     = regexp.MustCompile(`INDEX CONCURRENTLY instep\w+|VALIDATE CONSTRAINT "?\w+"?\x00|CONSTRAINT instep\w+ [^\x00"]*NOT VALID\x00|REFRESH PUBLICATION WITH \(copy_data = \w+|ADD TABLE "instep\w+"|REPLICA TRIGGER change|DROP SCHEMA IF EXISTS "?instep\w+|UPDATE ONLY`)
)

// killer stands between instep and Postgres. Like a striker, it sends SIGKILL as soon as the server
// has been sent a step that it has not struck at before: a write to the journal, or its commit.
type killer struct {
	*route
	addr, target string
	stride       int // it strikes at one in so many

	mu     sync.Mutex
	victim *process
	struck map[string]bool
}

func startKiller(r *route, target string, stride int) (*killer, error) {
	listener, err := new(net.ListenConfig).Listen(r.ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r.cleanup = append(r.cleanup, func() { _ = listener.Close() })
	k := &killer{route: r, addr: listener.Addr().String(), target: target, stride: stride, struck: map[string]bool{}}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go k.serve(client)
		}
	}()
	return k, nil
}

func (k *killer) serve(client net.Conn) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(k.ctx, "tcp", k.target)
	if err != nil {
		return
	}
	defer server.Close()
	var answers sync.Mutex
	go func() { _, _ = io.Copy(gatedWriter{client, &answers}, server) }()
	for buffer, written := make([]byte, 1<<20), ""; ; {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		data := buffer[:n]
		step := string(slowStep.Find(data))
		if journalWrite.Match(data) {
			written = string(bytes.Join(journalState.FindAll(data, -1), nil))
			step = written
		} else if bytes.HasSuffix(bytes.ToUpper(data), []byte("COMMIT\x00")) && written != "" {
			step, written = "commit of "+written, ""
		}
		answers.Lock()
		k.mu.Lock()
		_, err = server.Write(data)
		if step != "" && !k.struck[step] && k.victim != nil {
			k.struck[step] = true
			if testseed.Turn(len(k.struck), k.stride) == 0 {
				k.victim.kill()
				k.victim = nil
			}
		}
		k.mu.Unlock()
		answers.Unlock()
		if err != nil {
			return
		}
	}
}

// ranBefore reports whether an apply has refused a script that had finished, as it has if the kill came after its last step.
func ranBefore(p *process) bool { return strings.Contains(p.stderr.String(), "this SQL ran at") }

// killEach runs instep over and over, to die a step later each time, until it finishes.
func (k *killer) killEach(dir string, args []string, afterKill func() error) error {
	for kills := 0; ; kills++ {
		k.mu.Lock()
		p, err := k.start(dir, args...)
		k.victim = p
		k.mu.Unlock()
		if err != nil {
			return err
		}
		switch status, err := p.wait(); {
		case err == nil && kills >= 2 && ranBefore(p):
			return nil
		case err != nil || status > 0:
			return errors.Join(err, fmt.Errorf("after %d kills: %s", kills, p))
		case status == 0 && kills < 2:
			return errors.New("it was hardly killed")
		case status == 0:
			return nil
		}
		if err := afterKill(); err != nil {
			return fmt.Errorf("after %d kills: %w\n%s", kills+1, err, p)
		}
	}
}

func (s *applyScenario) applyKilled(sampleStride int, args ...string) error {
	k, err := startKiller(s.route, s.postgres.Addr, sampled(sampleStride, 1))
	if err != nil {
		return err
	}
	target := strings.Replace(s.ts.Getenv("OWNER"), s.postgres.Addr, k.addr, 1) + "?sslmode=disable"
	return k.killEach(s.dir, append([]string{"apply", target}, args...), func() error { return nil })
}

func (s *applyScenario) killed(args []string) error {
	if err := s.applyKilled(3, slices.Concat([]string{"-e", s.statements(args[0])}, args[1:])...); err != nil {
		return err
	}
	return s.sameAsNative(args)
}
