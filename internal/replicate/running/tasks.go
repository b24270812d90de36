package running

import (
	"context"
	"sync"
)

// Tasks are the goroutines that work beside the stream.
type Tasks struct {
	group sync.WaitGroup
	wake  chan struct{}

	mu     sync.Mutex
	posted []func() error
}

// NewTasks returns an empty set.
func NewTasks() *Tasks { return &Tasks{wake: make(chan struct{}, 1)} }

// Go starts a task, which must end with the run's context.
func (t *Tasks) Go(task func()) { t.group.Go(task) }

// Wait returns once every task has ended.
func (t *Tasks) Wait() { t.group.Wait() }

// Post has the stream's goroutine call a function at its next boundary, unless the task's context has ended by then.
func (t *Tasks) Post(task context.Context, do func() error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.posted = append(t.posted, func() error {
		if task.Err() == nil {
			return do()
		}
		return nil
	})
	t.Wake()
}

// RunPosted calls what has been posted, in order, and stops at the first error.
func (t *Tasks) RunPosted() error {
	t.mu.Lock()
	posted := t.posted
	t.posted = nil
	t.mu.Unlock()
	for _, do := range posted {
		if err := do(); err != nil {
			return err
		}
	}
	return nil
}

// Wake ends the stream's wait for events.
func (t *Tasks) Wake() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// Woken delivers after a Wake.
func (t *Tasks) Woken() <-chan struct{} { return t.wake }
