package source

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"testing"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
	"instep/internal/testdb"
)

// counter notes the transaction of each change.
type counter struct {
	*mirror
	tx      uint64
	changes []uint64
}

func (c *counter) Begin(tx change.Tx) { c.tx = tx.ID }

func (c *counter) Row(schema.TableID, change.Decoder) error {
	c.changes = append(c.changes, c.tx)
	return nil
}

// TestSnapshotsOfAKeylessTable takes snapshots while the log never stands still. Each must know just which
// transactions it sees, or rows without a key would be counted twice or not at all.
func TestSnapshotsOfAKeylessTable(t *testing.T) {
	for name, server := range servers {
		t.Run(name, func(t *testing.T) {
			c := &counter{mirror: newMirror(t, server, "keyless", "CREATE TABLE t (v int)")}
			c.must(c.follow(contract.Resume{}))
			c.catchUp()
			writers := testdb.StartLoad(t.Context(), server.DB, 4, 1e6, func(ctx context.Context, conn *sql.Conn, _ *rand.Rand) error {
				_, err := conn.ExecContext(ctx, "INSERT INTO keyless.t VALUES (1)")
				return err
			})
			rows := map[contract.Snapshot]int{}
			for len(rows) < 10 {
				snapshot, err := c.source.Open(t.Context(), c.definition.Table)
				if errors.Is(err, contract.ErrBusy) {
					continue
				}
				c.must(err)
				rows[snapshot] = 0
				c.must(snapshot.Scan(t.Context(), "", func([]schema.Value, uint64) error {
					rows[snapshot]++
					return nil
				}))
				snapshot.Close()
			}
			c.must(writers.Stop().Err)
			c.catchUpWith(c)
			for snapshot, want := range rows {
				seen := 0
				for _, tx := range c.changes {
					if snapshot.Sees(tx) {
						seen++
					}
				}
				if seen != want {
					t.Errorf("a snapshot has %d rows, and says that it sees %d of the %d inserts", want, seen, len(c.changes))
				}
			}
		})
	}
}

// TestAwaitWriters has a commit reach the log a second before readers can see it.
func TestAwaitWriters(t *testing.T) {
	for name, delay := range map[string][2]string{
		"mysql":   {"binlog_group_commit_sync_delay = 1000000", "binlog_group_commit_sync_delay = 0"},
		"mariadb": {"rpl_semi_sync_master_wait_point = AFTER_SYNC, rpl_semi_sync_master_timeout = 1000, rpl_semi_sync_master_enabled = ON", "rpl_semi_sync_master_enabled = OFF"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMirror(t, servers[name], "commits", "CREATE TABLE t (id int PRIMARY KEY)")
			m.must(m.follow(contract.Resume{}))
			m.catchUp()
			m.stale = ""
			m.exec("SET GLOBAL " + delay[0])
			committed := make(chan error)
			go func() {
				_, err := m.server.DB.ExecContext(t.Context(), "INSERT INTO commits.t VALUES (1)")
				committed <- err
			}()
			for len(m.rows) == 0 {
				m.must(m.stream.Next(t.Context(), nil, m))
			}
			m.must(m.source.AwaitWriters(t.Context(), m.definition.Table.ID, nil))
			m.compare("the wait")
			m.must(<-committed)
			m.exec("SET GLOBAL " + delay[1])
		})
	}
}
