package proxy

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"instep/internal/wait"
)

// pingInterval is below the least wait_timeout.
const pingInterval = 500 * time.Millisecond

// sessions are the child's connections, by the server's ids.
type sessions struct {
	mu   sync.Mutex
	byID map[int64]*session
}

func (all *sessions) add(s *session) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byID == nil {
		all.byID = map[int64]*session{}
	}
	all.byID[s.server.ID] = s
}

func (all *sessions) remove(s *session) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byID, s.server.ID)
}

func (all *sessions) list() []*session {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Collect(maps.Values(all.byID))
}

// interrupt ends what instep is doing for a session, if it is one of the child's. The server knows nothing of that work.
func (all *sessions) interrupt(id int64) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if s := all.byID[id]; s != nil {
		if cancel := s.cancelWork.Load(); cancel != nil {
			(*cancel)(errKilled)
		}
	}
}

// keepAlive pings the sessions that are idle, until stop is called. They may hold the framework's lock.
func (all *sessions) keepAlive(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var pinger sync.WaitGroup
	pinger.Go(func() {
		for wait.Sleep(ctx, pingInterval) == nil {
			for _, s := range all.list() {
				s.pingIfIdle()
			}
		}
	})
	return func() {
		cancel()
		pinger.Wait()
	}
}
