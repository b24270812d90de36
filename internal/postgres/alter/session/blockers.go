package session

import (
	"context"
	"strings"
	"sync"
	"time"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/wait"
)

// ReportBlockers tells the user whenever a session of the claimed run has waited a while for a lock, until stop is called.
func (s *Server) ReportBlockers(ctx context.Context, job *migrate.Job) (stop func()) {
	blockersSQL := `SELECT DISTINCT 'pid ' || unnest(pg_blocking_pids(pid)) FROM pg_locks
		WHERE NOT granted AND waitstart < clock_timestamp() - interval '4 s'
		AND pid IN (SELECT l.pid ` + s.claim.work.FromHoldersSQL() + `) ORDER BY 1`
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		told := ""
		for wait.Sleep(ctx, time.Second) == nil {
			blockers, _ := postgres.Texts(ctx, s.Pool, blockersSQL) // the work finds out for itself
			now := strings.Join(blockers, ", ")
			if now != "" && now != told {
				job.Tell("waiting for a lock, because of " + now)
			}
			told = now
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}
