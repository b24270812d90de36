package resend

import (
	"context"
	"slices"
)

// Where DDL is transactional, a step is one commit. It is begun just before that, when all its statements are known.

// Expects reports whether an earlier run has committed a step with that Opening, which this run has yet to send.
// Its statements must then be answered without being run. Opening is called only if there is any earlier step.
func (r *Record) Expects(ctx context.Context, opening func() string) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.earlier) == 0 {
		return false, nil
	}
	digest := opening()
	i := slices.IndexFunc(r.earlier, func(step Step) bool { return step.Statement.Opening == digest })
	if i < 0 {
		return false, nil
	}
	history, err := r.store.History(ctx)
	if err != nil || history != r.earlier[i].History {
		return false, err
	}
	verdicts, err := r.judgeEarlier(ctx)
	if err != nil {
		return false, err
	}
	v := verdicts[i]
	return v.holds && !v.scratch && (v.shows || history != NoHistory), nil
}

// FinishIfShown is Finish if the step's objects have changed. Otherwise it is Fail, so that a resend runs.
func (a *Attempt) FinishIfShown(ctx context.Context) error {
	r := a.record
	r.mu.Lock()
	after, err := r.store.Describe(ctx, a.step.Statement.Objects)
	shown := err == nil && !after.equal(a.step.Before)
	if shown && a.step.History == r.history {
		a.step.After = after
		a.step.Finished = true
		err = r.store.Write(ctx, nil, &a.step)
	}
	r.mu.Unlock()
	if err != nil || shown {
		return err
	}
	return a.Fail(ctx)
}
