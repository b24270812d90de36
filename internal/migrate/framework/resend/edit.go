package resend

import (
	"context"
	"errors"
	"slices"
	"strings"
)

// A migration that has failed is often edited before it is sent again. That shows only at its first statement which
// no step matches. By then the framework may have been told things that hold only for the migration as it was.

// Removal says what a statement drops, where a later step may make that again.
type Removal int

const (
	// Other is for any statement but the following.
	Other Removal = iota
	// DropsNoRows is for one that only drops indexes, constraints, routines, empty tables and the like.
	DropsNoRows
	// ClearsRows is for one that drops tables if they exist, and would now find rows in them.
	ClearsRows
)

// ColumnPart begins the name of a part that is a column.
const ColumnPart = "column "

// errEdited has a way out because refuseEdit has changed the record.
var errEdited = errors.New("the migration differs from the one that was interrupted, and instep has answered it as if it were the same\n" +
	"  this statement has not run: run the same command again, and it will see the database as it is now")

// MayResend reports whether a statement may match an earlier step. Its Removal counts only then.
func (r *Record) MayResend() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.claimed || len(r.earlier) > 0
}

// NoteOutdated is called when an answer from Recall differs from the server's.
func (r *Record) NoteOutdated() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outdated = true
}

// admitNew is called for a statement that no step matches.
func (r *Record) admitNew(ctx context.Context, st Statement) error {
	overlaps := func(step Step) bool { return step.touches(st.Objects) }
	if !slices.ContainsFunc(r.earlier, overlaps) {
		return nil
	}
	now, err := r.store.Describe(ctx, objectsOf(slices.Concat(r.skippedDrops, r.earlier)))
	if err != nil {
		return err
	}
	// It may be the new text of the step that made again what a skipped statement drops.
	var needed []int
	for _, drop := range r.skippedDrops {
		if v := judge(slices.Concat([]Step{drop}, r.earlier), now)[0]; overlaps(drop) && v.holds && !v.shows {
			needed = append(needed, drop.Number)
		}
	}
	if r.outdated || needed != nil {
		return r.refuseEdit(ctx, needed)
	}
	return r.forgetUndone(ctx, judge(r.earlier, now), st.Objects)
}

// refuseEdit forgets some steps, and the answers from which the framework may have built its statement.
func (r *Record) refuseEdit(ctx context.Context, forget []int) error {
	var source *Step
	if i := r.upcoming(); r.outdated && i >= 0 {
		source = &r.earlier[i]
		source.Answers = nil
	}
	if err := r.store.Write(ctx, forget, source); err != nil {
		return err
	}
	return errEdited
}

// forgetUndone removes the steps on some objects that were cut short without effect.
// The coming change to those objects would otherwise be taken for theirs.
func (r *Record) forgetUndone(ctx context.Context, verdicts []verdict, objects []string) error {
	for i, step := range slices.Backward(r.earlier) {
		if step.Finished || verdicts[i].holds || step.Statement.Slow || step.Statement.Swaps || !step.touches(objects) {
			continue
		}
		if err := r.store.Write(ctx, []int{step.Number}, nil); err != nil {
			return err
		}
		r.earlier = slices.Delete(r.earlier, i, i+1)
	}
	return nil
}

// canRefill reports whether the steps after one that ClearsRows leave the migration able to fill its tables again.
func canRefill(tables []string, later []Step, verdicts []verdict) bool {
	for i, step := range later {
		holds := verdicts[i].holds
		switch {
		case step.touches(tables):
			renames := holds && len(step.Statement.Objects) > 1 && len(verdicts[i].after) > 0
			if renames || step.Statement.Slow && !step.Finished {
				return false
			}
		case holds && losesColumn(step.Before, verdicts[i].after):
			return false // the tables may have the only copy of its values
		}
	}
	return true
}

func losesColumn(before, after Definitions) bool {
	for object, parts := range before {
		for part := range parts {
			if strings.HasPrefix(part, ColumnPart) && after[object][part] == "" {
				return true
			}
		}
	}
	return false
}

func (s Step) touches(objects []string) bool {
	return slices.ContainsFunc(s.Statement.Objects, func(object string) bool { return slices.Contains(objects, object) })
}
