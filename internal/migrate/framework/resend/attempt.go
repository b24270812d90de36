package resend

import (
	"context"

	"instep/internal/migrate"
)

// Attempt is one sending of a statement.
type Attempt struct {
	// Answered says that an earlier run has carried the statement out, and that it must not be sent.
	Answered bool
	// Slow says that it must go through migrate.Apply: it is slow, or an earlier run has begun it so.
	Slow bool

	record *Record
	step   Step
	// changed says that its objects have changed since an earlier run began to apply it.
	changed bool
}

// Options returns those for the statement's migrate.Apply. It then resumes any run of the same SQL that
// is unfinished. One that has finished counts only if the interruption came between its end and Finish.
func (a *Attempt) Options(opts migrate.Options) migrate.Options {
	if a.changed {
		return opts.Once()
	}
	opts.Again = true
	return opts
}

// Computed returns the values that the statement's migrate.Apply must have: those of the run that began it.
func (a *Attempt) Computed() []string { return a.step.Statement.Computed }

// Finish records that the statement has taken effect. The framework may be told so first.
func (a *Attempt) Finish(ctx context.Context) error {
	a.record.mu.Lock()
	defer a.record.mu.Unlock()
	return a.finish(ctx)
}

// FinishLater leaves Finish to the next Begin or to Close. Most migrations have ended by then, which saves the write.
// After a kill the catalog tells what the statement has done, so this is not for one that Swaps.
func (a *Attempt) FinishLater() {
	a.record.mu.Lock()
	defer a.record.mu.Unlock()
	a.record.finishing = append(a.record.finishing, a)
}

func (a *Attempt) finish(ctx context.Context) (err error) {
	r := a.record
	if a.step.History != r.history {
		return nil // another connection has begun the next migration
	}
	a.step.After, err = r.store.Describe(ctx, a.step.Statement.Objects)
	if err != nil {
		return err
	}
	a.step.Finished = true
	return r.store.Write(ctx, nil, &a.step)
}

// Fail records that the statement has ended in an error. Its answers go to the next.
// A slow one stays begun if its objects have changed, since an apply may fail after its swap.
func (a *Attempt) Fail(ctx context.Context) error {
	for digest, answer := range a.step.Answers {
		a.record.Note(digest, answer)
	}
	r := a.record
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.Slow {
		now, err := r.store.Describe(ctx, a.step.Statement.Objects)
		if err != nil || !now.equal(a.step.Before) {
			return err
		}
	}
	return r.store.Write(ctx, []int{a.step.Number}, nil)
}
