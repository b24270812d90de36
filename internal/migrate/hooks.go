package migrate

import (
	"context"

	"instep/internal/wait"
)

// Once returns the options under which a script's finished run holds, whatever has become of its tables.
func (o Options) Once() Options {
	o.once = true
	return o
}

// Retry is Job.Retry for a statement that belongs to no run.
func Retry(ctx context.Context, opts Options, observer Observer, attempt func() error) error {
	job := &Job{Options: opts, observe: observer.Observe, progress: Progress{Phase: Executing}}
	return job.Retry(ctx, attempt, wait.Sleep)
}
