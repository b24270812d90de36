package alter

import (
	"context"
	"strings"
	"time"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// keyMemory is what one chunk's keys may take when all of them have to be listed.
const keyMemory = 8 << 20

// shadow is the rebuild of one table.
type shadow struct {
	*crew
	*rebuildState
	*blueprint // nil while only undoing

	at      syntax.Name // where the shadow table is now
	capture capture
	storage string        // as storageOf gave it when the capture began
	logs    []syntax.Name // the tables that a capture by triggers writes to
	// watching is what the capture watches beside the table, and sweepTime how long the last sweep took.
	watching  []*watch
	sweepTime time.Duration
}

func (h *shadow) table() syntax.Name { return h.Before.Name }

func (h *shadow) maxChunkRows() int { return min(100_000, keyMemory/newKeyset("", h.key).maxBytes()) }

// trim removes the rows of a range, in which chunks may have landed after the last checkpoint.
func (s *session) trim(ctx context.Context, r rebuild.Range) (err error) {
	for deleted := int64(1); deleted > 0 && err == nil; {
		err = s.transact(ctx, func() (err error) {
			deleted, err = s.conn.Exec(ctx, "DELETE FROM "+s.at.SQL()+" WHERE "+s.shadowKey().within(r)+" LIMIT 10000")
			return err
		})
	}
	return err
}

// describe names a row for people.
func (h *shadow) describe(ctx context.Context, key rebuild.Key) string {
	ks := newKeyset(h.table().SQL(), h.key)
	values := ks.literals(key)
	shown := ks.each(", ", func(i int, c keyColumn) string {
		switch c.Family() {
		case mysql.Text:
			return "QUOTE(CONVERT(" + values[i] + " USING utf8mb4))"
		case mysql.Enum:
			if c.Base == "enum" {
				return "QUOTE(ELT(" + values[i] + ", " + strings.Join(c.Labels(), ", ") + "))"
			}
		default:
		}
		return syntax.Literal(values[i])
	})
	row, err := mysql.QueryRow(ctx, h.db, "SELECT "+shown)
	return ks.each(", ", func(i int, c keyColumn) string {
		if err != nil {
			return c.Name + "=" + values[i]
		}
		return c.Name + "=" + row.Text(i)
	})
}
