package sink

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/replicate"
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

func (l *layout) changeColumns() string {
	return " (major bigint, minor bigint, deleted boolean, " + l.definitions(byID) + ")"
}

func isLoaded(op change.Op) bool { return op == change.Load }
func isChange(op change.Op) bool { return op.HasRow() && op != change.Load }

// Write implements replicate.Sink.
func (s *Sink) Write(ctx context.Context, to *replicate.Generation, b *change.Batch) error {
	g := s.generation(to.ID)
	switch {
	case g == nil:
		return errNoGeneration
	case !g.stored.Hidden || !g.stored.Table.Equal(b.Table):
		return blame(s.stage(ctx, g, b))
	}
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	err = load(ctx, conn.Conn(), g, b)
	if err == nil {
		err = copyIn(ctx, conn.Conn(), s.changesOf(g.id), &copyText{batch: b, wants: isChange, versioned: true})
	}
	return blame(err)
}

func copyIn(ctx context.Context, conn *pgx.Conn, table string, text *copyText) error {
	if !slices.ContainsFunc(text.batch.Ops, text.wants) {
		return nil
	}
	_, err := conn.PgConn().CopyFrom(ctx, text, "COPY "+table+" FROM STDIN")
	return cmp.Or(text.end(), err)
}

// load stores the rows that were read from the source. Of a key that is read twice either row will do:
// if they differ, a change has come that outranks both.
func load(ctx context.Context, conn *pgx.Conn, g *generation, b *change.Batch) error {
	if !slices.ContainsFunc(b.Ops, isLoaded) {
		return nil
	}
	table := quoted(g.stored.At)
	if !g.overlaps.Load() {
		err := copyIn(ctx, conn, table, &copyText{batch: b, wants: isLoaded})
		if code := postgres.Code(err); code != uniqueViolation && code != postgres.Deadlock {
			return err
		}
		g.overlaps.Store(true)
	}
	for {
		err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			err := run(ctx, tx, "CREATE TEMPORARY TABLE instep_loaded (LIKE "+table+") ON COMMIT DROP")
			if err == nil {
				err = copyIn(ctx, conn, "pg_temp.instep_loaded", &copyText{batch: b, wants: isLoaded})
			}
			if err != nil {
				return err
			}
			return run(ctx, tx, "INSERT INTO "+table+" SELECT * FROM pg_temp.instep_loaded ORDER BY "+strings.Join(g.stored.key(byName), ", ")+" ON CONFLICT DO NOTHING")
		})
		if postgres.Code(err) != postgres.Deadlock { // with a chunk that began by the plain COPY
			return err
		}
	}
}

// stage keeps changes for the next commit.
func (s *Sink) stage(ctx context.Context, g *generation, b *change.Batch) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if !slices.ContainsFunc(b.Ops, change.Op.HasRow) {
		return nil
	}
	if b.Table != g.next.Table && !b.Table.Equal(g.next.Table) {
		return replicate.Reloadf("its rows are not of the version that its copy has")
	}
	if err := s.spill(ctx, g); err != nil {
		return err
	}
	held := s.holdFresh(g, b)
	if held != nil && g.fresh.Len() == b.Len() {
		return nil
	}
	return s.stageRows(ctx, g, b, held)
}

func (s *Sink) stageRows(ctx context.Context, g *generation, b *change.Batch, skip []bool) error {
	if s.writer == nil {
		return errUnclaimed
	}
	if n := len(g.stages); n == 0 || !g.stages[n-1].layout.sameTable(g.next) {
		s.stages++
		fresh := &stage{name: fmt.Sprint("pg_temp.instep_stage_", s.stages), layout: g.next}
		if err := run(ctx, s.writer, "CREATE TEMPORARY TABLE "+fresh.name+g.next.changeColumns()); err != nil {
			return err
		}
		g.stages = append(g.stages, fresh)
	}
	last := g.stages[len(g.stages)-1]
	last.filled, last.size = true, last.size+b.Size()
	return copyIn(ctx, s.writer, last.name, &copyText{batch: b, wants: change.Op.HasRow, skip: skip, versioned: true})
}

// pending reports whether the generation has anything for the next commit.
func (g *generation) pending() bool {
	return g.next != g.stored || g.fresh != nil || slices.ContainsFunc(g.stages, func(st *stage) bool { return st.filled })
}

// changes is a query for the changes that the generation's table lacks, in the columns of its next
// version. It is empty if there are none.
func (s *Sink) changes(g *generation) string {
	stages := g.stages
	if g.stored.Hidden {
		stages = append([]*stage{{name: s.changesOf(g.id), layout: g.stored, filled: true}}, stages...)
	}
	var parts []string
	for _, st := range stages {
		if st.filled {
			parts = append(parts, "SELECT major, minor, deleted, "+g.next.from(st.layout, byID, g.fills)+" FROM "+st.name)
		}
	}
	return strings.Join(parts, " UNION ALL ")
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
			statements, kept = append(statements, "TRUNCATE "+st.name), []*stage{{name: st.name, layout: version}}
		default:
			statements, kept = append(statements, "DELETE FROM "+st.name), []*stage{{name: st.name, layout: version, size: st.size}}
		}
	}
	return statements, kept
}

// dropIdleStage removes a stage that no change has used between two sweeps. Nothing vacuums a
// temporary table, so one that stayed for good would lead its database to transaction ID wraparound.
func (s *Sink) dropIdleStage(ctx context.Context, g *generation) error {
	if len(g.stages) != 1 || g.stages[0].filled || s.writer == nil {
		return nil
	}
	st := g.stages[0]
	if !st.idle {
		st.idle = true
		return nil
	}
	g.stages = nil
	return run(ctx, s.writer, "DROP TABLE "+st.name)
}
