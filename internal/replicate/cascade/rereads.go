package cascade

import (
	"context"
	"slices"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/running"
	"instep/internal/schema"
)

// mostRemembered bounds the size of the corrected rows that are remembered of one table.
const mostRemembered = 4 << 20

// reread is a reading of the source that the stream has not passed yet.
type reread struct {
	until uint64 // the order at which it will have, or 0 if that is not known yet
	// rows are those that it corrected, as the copy had them, or nil if they are forgotten.
	rows *change.Batch
}

// rereads knows which tables are ahead of the stream, and keeps their state's Ahead true to that.
type rereads struct {
	source  contract.Source
	tasks   *running.Tasks
	unsaved *running.Unsaved

	byTable map[*running.Table][]*reread
	asking  bool // a task is asking the source when the stream will pass them
}

// add notes a reading, with the rows that it corrects or nil.
func (rs *rereads) add(t *running.Table, rows *change.Batch) {
	if rows != nil && rs.size(t)+rows.Size() > mostRemembered {
		rows = nil
	}
	rs.byTable[t] = append(rs.byTable[t], &reread{rows: rows})
	t.State.Ahead = true
	rs.unsaved.Add(t)
}

func (rs *rereads) size(t *running.Table) (size int) {
	for _, r := range rs.byTable[t] {
		if r.rows != nil {
			size += r.rows.Size()
		}
	}
	return size
}

func (rs *rereads) isAhead(t *running.Table) bool { return len(rs.byTable[t]) > 0 }

// remembersAll reports whether eachRow passes every row that has been corrected in the live generation.
func (rs *rereads) remembersAll(t *running.Table) bool {
	return !slices.ContainsFunc(rs.byTable[t], func(r *reread) bool { return r.rows == nil || r.rows.Table != t.State.Live.Table })
}

func (rs *rereads) eachRow(t *running.Table, each func([]schema.Value)) {
	var row []schema.Value
	for _, r := range rs.byTable[t] {
		for i := 0; r.rows != nil && i < r.rows.Len(); i++ {
			row = r.rows.Row(i, row)
			each(row)
		}
	}
}

// expire forgets the readings that the stream has passed at an order, unless their table still needs
// them, and finds out when it will pass the others.
func (rs *rereads) expire(ctx context.Context, order uint64, stillNeeds func(*running.Table) bool) {
	var undated []*reread
	for t, list := range rs.byTable {
		if !stillNeeds(t) {
			list = slices.DeleteFunc(list, func(r *reread) bool { return r.until != 0 && r.until <= order })
			rs.byTable[t] = list
		}
		for _, r := range list {
			if r.until == 0 {
				undated = append(undated, r)
			}
		}
		if len(list) == 0 {
			delete(rs.byTable, t)
			t.State.Ahead = false
			rs.unsaved.Add(t)
		}
	}
	if undated == nil || rs.asking {
		return
	}
	rs.asking = true
	rs.tasks.Go(func() {
		until, err := rs.source.Now(ctx)
		rs.tasks.Post(ctx, func() error {
			for _, r := range undated {
				r.until = until
			}
			rs.asking = false
			return err
		})
	})
}
