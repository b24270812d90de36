// Package e2e tests the built binary against real servers.
//
// Every test of apply has a server to itself, with two databases that get the same setup and the same
// writes. instep changes the source; MySQL's own client runs the plain statements on the twin;
// and mysqldump must then print the same for both.
//
// Every test of a pipeline has a route to itself: a source database, and places for its copies. What a
// reader of the copies sees must equal the source's own rows.
package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"instep/internal/testdb"
	"instep/internal/testseed"
)

var (
	instep  string
	servers = &serverPool{idle: map[bool][]*testdb.MySQL{}}
)

func TestMain(m *testing.M) {
	// Tests spend much of their time waiting, so more run at once than there are cores. -parallel overrides this.
	_ = flag.Set("test.parallel", strconv.Itoa(2*runtime.GOMAXPROCS(0)))
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) error {
	dir, err := os.MkdirTemp("", "instep-e2e-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	flags := []string{"-ldflags=-w"} // it links in half the time
	if os.Getenv("INSTEP_TEST_RACE") != "" {
		flags = []string{"-race"}
	}
	instep, err = testdb.BuildInstep(context.Background(), dir, flags...)
	if err != nil {
		return err
	}
	servers.given, err = testdb.FromEnvironment()
	if err != nil {
		return err
	}
	defer servers.close()
	defer shared.close()
	fmt.Printf("%s=%d\n", testseed.Variable, testseed.Value())
	m.Run()
	return nil
}

// serverPool lends servers with default settings, one test at a time each.
type serverPool struct {
	given *testdb.MySQL // from the environment; if set, the only one
	turn  sync.Mutex

	mu   sync.Mutex
	idle map[bool][]*testdb.MySQL // by whether they are MariaDB
}

func (p *serverPool) take(ctx context.Context, v variant) (*testdb.MySQL, error) {
	maria := v.is("mariadb")
	if p.given != nil && !maria {
		p.turn.Lock()
		return p.given, nil
	}
	p.mu.Lock()
	if n := len(p.idle[maria]); n > 0 {
		defer p.mu.Unlock()
		server := p.idle[maria][n-1]
		p.idle[maria] = p.idle[maria][:n-1]
		return server, nil
	}
	p.mu.Unlock()
	return v.startServer(ctx)
}

func (p *serverPool) giveBack(server *testdb.MySQL) {
	if server == p.given {
		p.turn.Unlock()
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle[server.MariaDB] = append(p.idle[server.MariaDB], server)
}

func (p *serverPool) close() {
	for _, server := range append(p.idle[false], p.idle[true]...) {
		server.Close()
	}
}
