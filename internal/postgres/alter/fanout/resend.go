package fanout

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"time"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/subscribers"
	"instep/internal/wait"
)

//go:embed sql/heaps.sql
var heapsSQL string

// resendBlocks is about a thousand rows, which their writers may have to wait for.
const resendBlocks = 16

var resendSettings = []string{
	"SET search_path = pg_catalog, pg_temp", "SET row_security = off", "SET enable_seqscan = off",
	"SET extra_float_digits = 3", "SET DateStyle = ISO",
}

// resendCursor is how far a table has been sent again: the files that are done, and the blocks of the next.
type resendCursor struct {
	Files []uint32 `json:"files,omitempty"`
	File  uint32   `json:"file,omitempty"`
	Block int64    `json:"block,omitempty"`
	// End is that file's size at first. A row beyond it has been written since, and so sent.
	End int64 `json:"end,omitempty"`
}

// heap is a table or a partition, with the statements that write its rows again. It is a row of heaps.sql.
type heap struct {
	Name       string
	File       uint32
	Blocks     int64
	Assignment string
	// DisableTriggers keeps the table's own triggers from firing, until EnableTriggers.
	DisableTriggers, EnableTriggers string
}

// resend writes every row of a table on the source again as it is, a few blocks at a time. A table that is
// rewritten meanwhile has another file, and is begun again.
func (e *Executor) resend(ctx context.Context, r subscribers.Resend) error {
	sess, err := e.config.Source.Open(ctx, e.config.Job, resendSettings)
	if err != nil {
		return err
	}
	defer sess.Close()
	if err := e.config.Job.Enter(ctx, migrate.Resending, 0, 0); err != nil {
		return err
	}
	at := &e.config.State.Resent
	saved := time.Now()
	for {
		heaps, err := postgres.Rows[heap](ctx, sess.Conn, heapsSQL, postgres.Ident(r.Table.Schema, r.Table.Table), r.Column)
		if err != nil {
			return err
		}
		next := slices.IndexFunc(heaps, func(h heap) bool { return !slices.Contains(at.Files, h.File) })
		if next < 0 {
			*at = resendCursor{}
			return nil
		}
		h := heaps[next]
		if at.File != h.File {
			*at = resendCursor{Files: at.Files, File: h.File, End: h.Blocks}
		}
		if at.Block >= at.End {
			at.Files = append(at.Files, h.File)
			continue
		}
		if err := h.rewrite(ctx, sess, at.Block, min(at.Block+resendBlocks, at.End)); err != nil {
			return fmt.Errorf("cannot send the rows of %s again: %w", h.Name, err)
		}
		at.Block += resendBlocks
		if time.Since(saved) > time.Second {
			if err := e.checkpoint(ctx); err != nil {
				return err
			}
			saved = time.Now()
		}
	}
}

// rewrite updates the rows from one block up to another.
func (h heap) rewrite(ctx context.Context, sess *session.Session, from, to int64) error {
	update := fmt.Sprintf("UPDATE ONLY %s SET %s WHERE ctid >= '(%d,0)' AND ctid < '(%d,0)'", h.Name, h.Assignment, from, to)
	return sess.Retry(ctx, func(a *session.Attempt) error { return a.Run(ctx, h.DisableTriggers, update, h.EnableTriggers) })
}

// checkpoint stores the cursor, lets the subscribers catch up, and waits out a pause.
func (e *Executor) checkpoint(ctx context.Context) error {
	if err := e.config.Save(ctx); err != nil {
		return err
	}
	for _, sub := range e.config.State.Subscribers {
		if err := e.config.Topology.Node(sub.Server).CatchUp(ctx, e.waiting); err != nil {
			return err
		}
	}
	return e.config.Job.AwaitResume(ctx, wait.Sleep)
}
