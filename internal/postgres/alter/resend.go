package alter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/subscribers"
	"instep/internal/wait"
)

// cursor is how far a table has been sent again: the files that are done, and the blocks of the next.
type cursor struct {
	Files []uint32 `json:"files,omitempty"`
	File  uint32   `json:"file,omitempty"`
	Block int64    `json:"block,omitempty"`
	// End is that file's size at first. A row beyond it has been written since, and so sent.
	End int64 `json:"end,omitempty"`
}

// heap is a table or a partition, with the statements that write its rows again.
type heap struct {
	Name       string
	File       uint32
	Blocks     int64
	Assignment string
	// Mute and Unmute keep the table's own triggers from firing.
	Mute, Unmute string
}

// heapsSQL describes the table $1 and its descendants, for sending column $2. A value that is stored
// out of line is sent only if it is written anew, and an identity cannot be assigned at all.
const heapsSQL = `WITH RECURSIVE family (oid) AS (SELECT to_regclass($1)::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = oid)
	SELECT c.oid::regclass::text, relfilenode, pg_relation_size(c.oid) / current_setting('block_size')::int,
	  coalesce((SELECT CASE WHEN attname = $2 AND attlen < 0 THEN format('%I = %1$I::text::%s', attname, format_type(atttypid, atttypmod)) ELSE format('%I = %1$I', attname) END
	    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attidentity <> 'a' AND attgenerated = '' ORDER BY attname <> $2, attnum LIMIT 1), ''),
	  coalesce(mute, ''), coalesce(unmute, '')
	FROM family JOIN pg_class c USING (oid), LATERAL (
	  SELECT string_agg(format('ALTER TABLE ONLY %s DISABLE TRIGGER %I', c.oid::regclass, tgname), '; '),
	    string_agg(format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I', c.oid::regclass, CASE tgenabled WHEN 'A' THEN 'ALWAYS' END, tgname), '; ')
	  FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled IN ('O', 'A') AND tgtype & 16 <> 0) triggers (mute, unmute)
	WHERE relkind = 'r' ORDER BY c.oid`

// resend writes every row of a table again as it is, a few blocks at a time. A table that is rewritten
// meanwhile has another file, and is begun again.
func (c *conductor) resend(ctx context.Context, r subscribers.Resend) error {
	const batchBlocks = 16 // about a thousand rows, which their writers may have to wait for
	conn, err := c.session(ctx, []string{"SET search_path = pg_catalog, pg_temp", "SET row_security = off", "SET enable_seqscan = off", "SET extra_float_digits = 3", "SET DateStyle = ISO"})
	if err != nil {
		return err
	}
	defer closeConn(conn)
	if err := c.job.Enter(ctx, migrate.Resending, 0, 0); err != nil {
		return err
	}
	for at, saved := &c.Resent, time.Now(); ; {
		heaps, err := postgres.Rows[heap](ctx, conn, heapsSQL, postgres.Ident(r.Table.Schema, r.Table.Table), r.Column)
		i := slices.IndexFunc(heaps, func(h heap) bool { return !slices.Contains(at.Files, h.File) })
		if err != nil || i < 0 {
			*at = cursor{}
			return err
		}
		h := heaps[i]
		if at.File != h.File {
			at.File = h.File
			at.Block = 0
			at.End = h.Blocks
		}
		if at.Block >= at.End {
			at.Files = append(at.Files, h.File)
			continue
		}
		err = c.briefly(ctx, conn, c.job, func(a *attempt) error {
			return a.run(ctx, h.Mute, fmt.Sprintf("UPDATE ONLY %s SET %s WHERE ctid >= '(%d,0)' AND ctid < '(%d,0)'", h.Name, h.Assignment, at.Block, min(at.Block+batchBlocks, at.End)), h.Unmute)
		})
		if err != nil {
			return fmt.Errorf("cannot send the rows of %s again: %w", h.Name, err)
		}
		at.Block += batchBlocks
		if time.Since(saved) > time.Second {
			if err := cmp.Or(c.state.save(ctx, c.asHolder(), c.job), c.rest(ctx)); err != nil {
				return err
			}
			saved = time.Now()
		}
	}
}

// rest lets the subscribers catch up, and waits out a pause.
func (c *conductor) rest(ctx context.Context) (err error) {
	for _, share := range c.Shares {
		err = cmp.Or(err, c.fleet.Node(share.Server).CatchUp(ctx, patience(c.job)))
	}
	if err != nil {
		return err
	}
	return c.job.AwaitResume(ctx, wait.Sleep)
}
