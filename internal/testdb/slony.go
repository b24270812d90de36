package testdb

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// Slony is a Slony-I cluster named shop, of an origin and one subscriber, with its daemons running.
type Slony struct {
	dir     string
	daemons [2]process
}

// StartSlony replicates tables of one database of the server to another that has them too. The server
// must be Debian's, which has Slony's library.
func (p *Postgres) StartSlony(ctx context.Context, origin, subscriber string, tables []string) (_ *Slony, err error) {
	s := &Slony{}
	s.dir, err = os.MkdirTemp("", "instep-slony-")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	host, port, _ := net.SplitHostPort(p.Addr)
	nodes := [2]string{}
	for i, database := range []string{origin, subscriber} {
		nodes[i] = fmt.Sprintf("host=%s port=%s user=postgres dbname=%s", host, port, database)
	}
	script := fmt.Sprintf(`cluster name = shop; node 1 admin conninfo = '%s'; node 2 admin conninfo = '%s';
		init cluster (id = 1); store node (id = 2, event node = 1);
		store path (server = 1, client = 2, conninfo = '%[1]s'); store path (server = 2, client = 1, conninfo = '%[2]s');
		create set (id = 1, origin = 1);`, nodes[0], nodes[1])
	for i, table := range tables {
		script += fmt.Sprintf("set add table (set id = 1, origin = 1, id = %d, fully qualified name = '%s');\n", i+1, table)
	}
	if err := slonik(ctx, script); err != nil {
		return nil, err
	}
	for i, node := range nodes {
		if err := s.startDaemon(ctx, &s.daemons[i], node); err != nil {
			return nil, err
		}
	}
	return s, slonik(ctx, fmt.Sprintf(`cluster name = shop; node 1 admin conninfo = '%s'; node 2 admin conninfo = '%s';
		subscribe set (id = 1, provider = 1, receiver = 2, forward = yes); sync (id = 1); wait for event (origin = 1, confirmed = 2, wait on = 1);`, nodes[0], nodes[1]))
}

func slonik(ctx context.Context, script string) error {
	path, err := findTool("slonik", "slony", "/usr/bin/slonik")
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, path)
	cmd.Stdin, cmd.Env = strings.NewReader(script), withoutPostgresVariables()
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("slonik: %w\n%s", err, out)
	}
	return nil
}

func (s *Slony) startDaemon(ctx context.Context, daemon *process, node string) error {
	path, err := findTool("slon", "slony", "/usr/bin/slon")
	if err != nil {
		return err
	}
	log, err := openLog(s.dir)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(path, "-s", "100", "-t", "500", "-d", "0", "shop", node)
	cmd.Env = withoutPostgresVariables()
	cmd.Stdout = log
	cmd.Stderr = log
	return daemon.start(ctx, cmd, syscall.SIGTERM, func(context.Context) error { return nil })
}

// Close ends the daemons.
func (s *Slony) Close() {
	for i := range s.daemons {
		s.daemons[i].end(syscall.SIGTERM)
	}
	_ = os.RemoveAll(s.dir)
}
