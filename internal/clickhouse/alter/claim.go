package alter

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/wait"
)

// ClickHouse has no locks for clients. A claim is a query that never ends, which the server cancels
// when it cannot send the next row. Others see it in system.processes.
const (
	claimPrefix = "instep apply "
	// aliveRows is many times what the server sends to a holder that has been killed, before it notices.
	aliveRows = 20
	// claimPatience bounds the wait for a holder that neither goes nor is sent more rows.
	claimPatience = 20 * time.Second
	// leavePatience bounds the wait for the server to end a claim that has been given up.
	leavePatience = 2 * time.Second
	pollEvery     = 50 * time.Millisecond
)

var errClaimLost = errors.New("the query that holds the apply's claim has ended")

// claim is the log_comment of that query.
type claim struct {
	Run    string   `json:"run"`
	Tables []string `json:"tables"`
	Holder string   `json:"holder"`

	rows int64 // sent so far
}

func (d *Database) claims(ctx context.Context) (claims []claim, err error) {
	rows, err := d.db.Strings(ctx, "SELECT Settings['log_comment'], toString(read_rows) FROM system.processes WHERE startsWith(query_id, "+clickhouse.Literal(claimPrefix)+")")
	for _, row := range rows {
		if c := (claim{rows: number(row[1])}); json.Unmarshal([]byte(row[0]), &c) == nil {
			claims = append(claims, c)
		}
	}
	return claims, err
}

// Claim implements migrate.Database.
func (d *Database) Claim(ctx context.Context, runID string, tables []string) (context.Context, error) {
	host, _ := os.Hostname()
	ours := claim{Run: runID, Tables: tables, Holder: fmt.Sprintf("process %d on %s", os.Getpid(), host)}
	if err := d.awaitRivals(ctx, ours, false); err != nil {
		return ctx, err
	}
	if err := d.hold(ctx, ours); err != nil {
		return ctx, err
	}
	// Of two that claim at once, at least one sees the other now.
	if err := d.awaitRivals(ctx, ours, true); err != nil {
		return ctx, err
	}
	for {
		rows, err := d.db.Strings(ctx, "SELECT query_id FROM system.processes WHERE startsWith(query_id, "+clickhouse.Literal(statementPrefix(runID))+")")
		if err != nil || len(rows) == 0 {
			return d.claim, err
		}
		if err := wait.Sleep(ctx, pollEvery); err != nil {
			return ctx, err
		}
	}
}

func (d *Database) awaitRivals(ctx context.Context, ours claim, held bool) error {
	first := map[string]int64{}
	for deadline := time.Now().Add(claimPatience); ; {
		claims, err := d.claims(ctx)
		at := slices.IndexFunc(claims, func(c claim) bool {
			if c.Run == ours.Run {
				return !held
			}
			return slices.ContainsFunc(c.Tables, func(t string) bool { return slices.Contains(ours.Tables, t) })
		})
		if err != nil || at < 0 {
			return err
		}
		rival := claims[at]
		if rows, seen := first[rival.Run]; !seen {
			first[rival.Run] = rival.rows
		} else if rival.rows > rows+aliveRows || time.Now().After(deadline) {
			return fmt.Errorf("another apply of %s is running, as %s\n  wait for it, or end it with instep abort", cmp.Or(strings.Join(rival.Tables, ", "), "this script"), rival.Holder)
		}
		if err := wait.Sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
}

func (d *Database) hold(ctx context.Context, ours claim) error {
	comment, _ := json.Marshal(ours) // strings only
	d.held = ours
	d.claim, d.release = context.WithCancelCause(ctx)
	held := make(chan struct{})
	tell := sync.OnceFunc(func() { close(held) })
	d.holding.Go(func() {
		var ignored proto.Results
		err := d.db.Do(d.claim, ch.Query{
			Body: "SELECT sleepEachRow(0.05) FROM system.numbers SETTINGS max_block_size = 1, max_threads = 1, max_execution_time = 0, max_result_rows = 0, " +
				"max_rows_to_read = 0, replace_running_query = 0, log_comment = " + clickhouse.Literal(string(comment)),
			QueryID: claimPrefix + ours.Run, Result: ignored.Auto(),
			OnResult: func(context.Context, proto.Block) error {
				tell()
				return nil
			},
		})
		d.release(fmt.Errorf("%w: %w", errClaimLost, err))
	})
	select {
	case <-held:
		return nil
	case <-d.claim.Done():
		return context.Cause(d.claim)
	}
}

// letGo waits until the server has ended the claim, so that the next command finds the run stopped.
func (d *Database) letGo() {
	d.release(nil)
	d.holding.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), leavePatience)
	defer cancel()
	for {
		claims, err := d.claims(ctx)
		ours := slices.ContainsFunc(claims, func(c claim) bool { return c.Run == d.held.Run && c.Holder == d.held.Holder })
		if err != nil || !ours || wait.Sleep(ctx, pollEvery) != nil {
			return
		}
	}
}
