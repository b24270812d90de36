package testdb

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
)

// standbySlot is the physical slot from which a standby streams.
const standbySlot = "standby"

// StartStandby makes a physical standby of a running server, with settings of its own.
func (p *Postgres) StartStandby(ctx context.Context, settings ...string) (s *Postgres, err error) {
	host, port, _ := net.SplitHostPort(p.Addr)
	follow := []string{fmt.Sprintf("primary_conninfo=host=%s port=%s user=postgres dbname=postgres", host, port), "primary_slot_name=" + standbySlot}
	s = &Postgres{version: p.version, settings: slices.Concat(p.settings, follow, settings)}
	s.dir, err = os.MkdirTemp("", "instep-postgres-")
	if err != nil {
		return nil, err
	}
	err = s.copyFrom(ctx, p)
	if err == nil {
		err = s.serve(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (p *Postgres) copyFrom(ctx context.Context, primary *Postgres) error {
	backup, err := primary.Command(ctx, "pg_basebackup", "--pgdata="+p.data(), "--checkpoint=fast", "--no-sync", "--create-slot", "--slot="+standbySlot)
	if err != nil {
		return err
	}
	p.demote, err = unprivileged(ctx, backup.Path, p.dir)
	if err != nil {
		return err
	}
	backup.Dir = p.dir
	p.demote(backup)
	if out, err := backup.CombinedOutput(); err != nil {
		return fmt.Errorf("pg_basebackup: %w\n%s", err, out)
	}
	return os.WriteFile(filepath.Join(p.data(), "standby.signal"), nil, 0o666)
}

// SwitchOver stops the server, promotes its standby, and starts that at the server's own address.
func (p *Postgres) SwitchOver(ctx context.Context, standby *Postgres) error {
	p.Stop()
	if _, err := standby.DB.ExecContext(ctx, "SELECT pg_promote()"); err != nil {
		return err
	}
	standby.Stop()
	if err := p.copyCold(standby.data(), p.data()); err != nil {
		return err
	}
	return p.Start(ctx)
}
