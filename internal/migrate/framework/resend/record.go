package resend

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// MaxAnswers is the most bytes of catalog answers that one step holds. A resend reads the rest from the server.
const MaxAnswers = 1 << 20

// Record is the DDL of the migration that is under way. Several goroutines may use it.
type Record struct {
	store Store
	tell  func(message string)

	mu      sync.Mutex
	claimed bool
	history string // to which the steps belong, once claimed
	stored  []int  // the numbers of the steps in the store, once claimed
	ended   []int  // those of finished migrations that are still in the store
	next    int    // the number of a new step
	// earlier are the steps of earlier runs that this one has yet to send.
	earlier []Step
	// matched is the number of the last earlier step that this run has sent, and replayed that of the last
	// whose Answers may be given.
	matched, replayed int
	// resumes says that the earlier steps belong to the history as this run has found it.
	resumes bool
	// sent says that this run has had a statement which was not answered.
	sent bool
	// outdated says that the framework has been given an old catalog since its last statement.
	outdated bool
	// skippedDrops have been answered, though a later step has made again what they drop.
	skippedDrops []Step

	// finishing have been given FinishLater.
	finishing []*Attempt

	answers     map[string][]byte // since the last statement
	answerBytes int
}

// Open reads what earlier runs have left. Tell passes a message to the user.
func Open(ctx context.Context, store Store, tell func(message string)) (*Record, error) {
	r := &Record{store: store, tell: tell}
	if err := r.load(ctx); err != nil {
		return nil, err
	}
	if len(r.earlier) == 0 {
		return r, nil
	}
	history, err := store.History(ctx)
	r.resumes = history == r.earlier[0].History
	return r, err
}

func (r *Record) load(ctx context.Context) (err error) {
	r.earlier, err = r.store.Load(ctx)
	if err != nil {
		return err
	}
	r.stored = nil
	r.next = 1
	for _, step := range r.earlier {
		r.stored = append(r.stored, step.Number)
		r.next = step.Number + 1
		r.history = step.History
	}
	verdicts, err := r.judgeEarlier(ctx)
	if err != nil {
		return err
	}
	// The answers describe a catalog that the steps have led away from, which takes every one of them.
	r.replayed = 0
	for i, step := range r.earlier {
		if verdicts[i].holds {
			r.replayed = step.Number
		} else if step.Finished {
			r.replayed = 0
			break
		}
	}
	return nil
}

func (r *Record) judgeEarlier(ctx context.Context) ([]verdict, error) {
	if len(r.earlier) == 0 {
		return nil, nil
	}
	now, err := r.store.Describe(ctx, objectsOf(r.earlier))
	if err != nil {
		return nil, err
	}
	return judge(r.earlier, now), nil
}

// Recall returns the answer that a query of the catalog had at this point of the migration, or nil
// if it is for the server to answer. The digest covers all that decides the answer, but for the catalog.
func (r *Record) Recall(ctx context.Context, digest string) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := r.upcoming()
	if i < 0 || r.earlier[i].Number > r.replayed || r.earlier[i].History == NoHistory {
		return nil, nil
	}
	step := r.earlier[i]
	if step.Answers[digest] == nil {
		return nil, nil
	}
	history, err := r.store.History(ctx)
	if err != nil || history != step.History {
		return nil, err
	}
	return step.Answers[digest], nil
}

// upcoming returns the place of the earlier step that this run should send next, or -1.
func (r *Record) upcoming() int {
	return slices.IndexFunc(r.earlier, func(step Step) bool { return step.Number > r.matched })
}

// Note is given the answer to each query of the catalog, whether recalled or not.
func (r *Record) Note(digest string, answer []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	size := r.answerBytes + len(answer) - len(r.answers[digest])
	if size > MaxAnswers {
		return
	}
	if r.answers == nil {
		r.answers = map[string][]byte{}
	}
	r.answers[digest] = answer
	r.answerBytes = size
}

// Begin says what to do with a statement. Unless that is answered, it has been stored as begun.
func (r *Record) Begin(ctx context.Context, st Statement) (*Attempt, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.followHistory(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.finishPutOff(ctx); err != nil {
		return nil, err
	}
	a := &Attempt{Slow: st.Slow, record: r, step: Step{Number: r.next, History: r.history, Statement: st, Answers: r.answers}}
	r.answers = nil
	r.answerBytes = 0
	err = r.match(ctx, a)
	r.outdated = false
	if err != nil || a.Answered {
		return a, err
	}
	if !a.changed {
		a.step.Before, err = r.store.Describe(ctx, st.Objects)
		if err != nil {
			return nil, err
		}
	}
	r.sent = true
	r.next = max(r.next, a.step.Number+1)
	r.stored = append(r.stored, a.step.Number)
	if err := r.store.Write(ctx, r.ended, &a.step); err != nil {
		return nil, err
	}
	r.ended = nil
	return a, nil
}

func (r *Record) finishPutOff(ctx context.Context) error {
	for len(r.finishing) > 0 {
		if err := r.finishing[0].finish(ctx); err != nil {
			return err
		}
		r.finishing = r.finishing[1:]
	}
	return nil
}

// followHistory ends the steps if the history has changed.
func (r *Record) followHistory(ctx context.Context) error {
	if !r.claimed {
		if err := r.store.Claim(ctx); err != nil {
			return err
		}
		if err := r.load(ctx); err != nil {
			return err
		}
		r.claimed = true
	}
	history, err := r.store.History(ctx)
	if err != nil {
		return err
	}
	if history == r.history {
		r.resumes = true
		return nil
	}
	if err := r.tellLeftOut(ctx); err != nil {
		return err
	}
	r.ended = append(r.ended, r.stored...)
	r.history = history
	r.stored = nil
	r.earlier = nil
	r.finishing = nil
	r.skippedDrops = nil
	return nil
}

// match looks for the statement among the earlier steps, and fits the attempt to the one that it finds.
func (r *Record) match(ctx context.Context, a *Attempt) error {
	i := slices.IndexFunc(r.earlier, func(step Step) bool { return step.Statement.Digest == a.step.Statement.Digest })
	if i < 0 {
		r.replayed = 0 // the migration is another, or has been edited
		return r.admitNew(ctx, a.step.Statement)
	}
	verdicts, err := r.judgeEarlier(ctx)
	if err != nil {
		return err
	}
	step, v := r.earlier[i], verdicts[i]
	first := r.matched == 0
	r.matched = step.Number
	r.earlier = slices.Delete(r.earlier, i, i+1)
	a.step.Number = step.Number
	switch {
	case !step.Finished && step.Statement.Slow:
		a.Slow = true
		a.changed = v.holds
		a.step.Statement.Slow = true
		a.step.Statement.Computed = step.Statement.Computed
		a.step.Before = step.Before
		return nil
	case !step.Finished && !v.holds && step.Statement.Swaps:
		if err := r.store.Write(ctx, []int{step.Number}, nil); err != nil {
			return err
		}
		return fmt.Errorf("cannot tell whether this statement took effect before the interruption: %s\n"+
			"  look at its tables; if it did, take it out of the migration, and either way run the same command again", step.Statement.SQL)
	case !v.holds, v.scratch, !v.shows && r.history == NoHistory:
		return nil
	case a.step.Statement.Removal == ClearsRows && canRefill(step.Statement.Objects, r.earlier[i:], verdicts[i+1:]):
		return nil // the DML that is repeated would otherwise add its rows a second time
	}
	if a.step.Statement.Removal == DropsNoRows && !v.shows {
		r.skippedDrops = append(r.skippedDrops, step)
	}
	if first {
		r.tell("an interrupted migration is being sent again: its finished DDL is skipped, and its DML runs again")
	}
	r.tell("done in an earlier run: " + step.Statement.SQL)
	a.Answered = true
	if step.Finished {
		return nil
	}
	step.After = v.after
	step.Finished = true
	return r.store.Write(ctx, nil, &step)
}

// tellLeftOut is called when a migration has ended. It names what the first sending had, and the second did not.
func (r *Record) tellLeftOut(ctx context.Context) error {
	if !r.resumes {
		return nil
	}
	verdicts, err := r.judgeEarlier(ctx)
	if err != nil {
		return err
	}
	var lines []string
	for i, step := range r.earlier {
		switch holds := verdicts[i].holds; {
		case holds && step.Statement.Slow && !step.Finished: // its table has changed, but it may have been aborted
			lines = append(lines, "  begun then: "+step.Statement.SQL)
		case holds && step.History != NoHistory:
			lines = append(lines, "  done then: "+step.Statement.SQL)
		case !holds && !step.Finished:
			lines = append(lines, "  not finished: "+step.Statement.SQL)
		}
	}
	if lines != nil {
		r.tell("the migration has ended without statements that it sent before an interruption, so check that nothing is missing\n" + strings.Join(lines, "\n"))
	}
	return nil
}

// Close is called once the framework has exited. It removes the steps unless their migration is unfinished.
// A command that lists migrations, or frees their lock, succeeds without ending one: it sends nothing new, and leaves steps out.
func (r *Record) Close(ctx context.Context, succeeded bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.stored) == 0 && len(r.ended) == 0 {
		return nil
	}
	if !r.claimed {
		// The steps may have been those of another exec, which has ended their migration meanwhile.
		if steps, err := r.store.Load(ctx); err != nil || len(steps) == 0 {
			return err
		}
	}
	history, err := r.store.History(ctx)
	if err != nil {
		return err
	}
	if history == r.history && (!succeeded || !r.sent && len(r.earlier) > 0) {
		return r.finishPutOff(ctx)
	}
	if err := r.tellLeftOut(ctx); err != nil || !r.claimed {
		return err
	}
	return r.store.Write(ctx, slices.Concat(r.ended, r.stored), nil)
}
