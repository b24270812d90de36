package sink

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/change"
	"instep/internal/replicate/contract"
)

// stage is a temporary table of the writer's, with changes to one version of a table.
type stage struct {
	name   string
	layout *layout
	filled bool
	// size is about the bytes that it has taken in since it was last truncated.
	size int
	// idle says that it has not been filled since the last sweep.
	idle bool
}

// smallStage is the size up to which a stage is emptied by DELETE, which leaves the catalog alone.
const smallStage = 256 << 10

// stage keeps changes for the next commit. It takes the mutex itself.
func (w *session) stage(ctx context.Context, g *generation, b *change.Batch) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.ContainsFunc(b.Ops, change.Op.HasRow) {
		return nil
	}
	if b.Table != g.next.Table && !b.Table.Equal(g.next.Table) {
		return contract.Reloadf("its rows are not of the version that its copy has")
	}
	if err := w.spill(ctx, g); err != nil {
		return err
	}
	held := w.holdDirect(g, b)
	if held != nil && g.direct.Len() == b.Len() {
		return nil
	}
	return w.stageRows(ctx, g, b, held)
}

func (w *session) stageRows(ctx context.Context, g *generation, b *change.Batch, skip []bool) error {
	if w.conn == nil {
		return errUnclaimed
	}
	if n := len(g.stages); n == 0 || !g.stages[n-1].layout.sameTable(g.next) {
		w.lastTemporary++
		added := &stage{name: fmt.Sprint("pg_temp.instep_stage_", w.lastTemporary), layout: g.next}
		if err := run(ctx, w.conn, "CREATE TEMPORARY TABLE "+added.name+g.next.changeColumns()); err != nil {
			return err
		}
		g.stages = append(g.stages, added)
	}
	last := g.stages[len(g.stages)-1]
	last.filled = true
	last.size += b.Size()
	return copyIn(ctx, w.conn, last.name, &copyText{batch: b, wants: change.Op.HasRow, skip: skip, versioned: true})
}

// clearStages returns the statements that empty the generation's stages, and the one that stays for
// rows of a version, if any.
func (g *generation) clearStages(version *layout) (statements []string, kept []*stage) {
	for _, st := range g.stages {
		switch {
		case version == nil || kept != nil || !st.layout.sameTable(version):
			statements = append(statements, "DROP TABLE "+st.name)
		case !st.filled:
			kept = []*stage{st}
		case st.size > smallStage:
			statements = append(statements, "TRUNCATE "+st.name)
			kept = []*stage{{name: st.name, layout: version}}
		default:
			statements = append(statements, "DELETE FROM "+st.name)
			kept = []*stage{{name: st.name, layout: version, size: st.size}}
		}
	}
	return statements, kept
}

// dropIdleStage removes a stage that no change has used between two sweeps. Nothing vacuums a
// temporary table, so one that stayed for good would lead its database to transaction ID wraparound.
func (w *session) dropIdleStage(ctx context.Context, g *generation) error {
	if len(g.stages) != 1 || g.stages[0].filled || w.conn == nil {
		return nil
	}
	st := g.stages[0]
	if !st.idle {
		st.idle = true
		return nil
	}
	g.stages = nil
	return run(ctx, w.conn, "DROP TABLE "+st.name)
}
