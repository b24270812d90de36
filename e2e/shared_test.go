package e2e

import (
	"cmp"
	"context"
	"sync"
)

type closer interface{ Close() }

// sharedServers are started on first use, and serve all the tests that leave them running.
type sharedServers struct {
	byName  sync.Map
	mu      sync.Mutex
	running []closer
}

var shared = &sharedServers{}

func (s *sharedServers) close() {
	for _, server := range s.running {
		server.Close()
	}
}

// serverFor returns the server of a name in the route's pool, or if own is set, one that ends with the route.
func serverFor[S closer](r *route, name string, own bool, start func(context.Context) (S, error)) (S, error) {
	if own {
		server, err := start(r.ctx)
		if err == nil {
			r.cleanup = append(r.cleanup, server.Close)
		}
		return server, err
	}
	pool := cmp.Or(r.pool, shared)
	once, _ := pool.byName.LoadOrStore(name, sync.OnceValues(func() (S, error) {
		server, err := start(context.Background())
		pool.mu.Lock()
		defer pool.mu.Unlock()
		if err == nil {
			pool.running = append(pool.running, server)
		}
		return server, err
	}))
	return once.(func() (S, error))()
}
