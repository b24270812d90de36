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
	// rivalWait bounds the wait for a holder that neither goes nor is sent more rows.
	rivalWait = 20 * time.Second
	// releaseWait bounds the wait for the server to end a claim that has been given up.
	releaseWait = 2 * time.Second
	pollEvery   = 50 * time.Millisecond
)

var errClaimLost = errors.New("the query that holds the apply's claim has ended")

// claim is the log_comment of that query.
type claim struct {
	Run    string   `json:"run"`
	Tables []string `json:"tables"`
	Holder string   `json:"holder"`

	rows int64 // sent so far
}

// claimer holds this process's claim, if it has one, and reads those of all.
type claimer struct {
	db *clickhouse.DB

	held    claim
	ctx     context.Context // nil until a claim is made; it ends with the claim's query
	cancel  context.CancelCauseFunc
	holding sync.WaitGroup
}

// list returns the claims that the server has now.
func (cl *claimer) list(ctx context.Context) (claims []claim, err error) {
	rows, err := cl.db.Strings(ctx, "SELECT Settings['log_comment'], toString(read_rows) FROM system.processes "+
		"WHERE startsWith(query_id, "+clickhouse.Literal(claimPrefix)+")")
	for _, row := range rows {
		c := claim{rows: number(row[1])}
		if err := json.Unmarshal([]byte(row[0]), &c); err == nil {
			claims = append(claims, c)
		}
	}
	return claims, err
}

// lost says why the claim has ended. It is nil while that is held, and before it is made.
func (cl *claimer) lost() error {
	if cl.ctx == nil {
		return nil
	}
	return context.Cause(cl.ctx)
}

// acquire returns once the claim is held, and the last statement of an earlier holder has ended.
func (cl *claimer) acquire(ctx context.Context, runID string, tables []string) (context.Context, error) {
	host, _ := os.Hostname()
	ours := claim{Run: runID, Tables: tables, Holder: fmt.Sprintf("process %d on %s", os.Getpid(), host)}
	if err := cl.awaitRivals(ctx, ours, false); err != nil {
		return ctx, err
	}
	if err := cl.hold(ctx, ours); err != nil {
		return ctx, err
	}
	// Of two that claim at once, at least one sees the other now.
	if err := cl.awaitRivals(ctx, ours, true); err != nil {
		return ctx, err
	}
	running := "SELECT query_id FROM system.processes WHERE startsWith(query_id, " + clickhouse.Literal(statementPrefix(runID)) + ")"
	for {
		rows, err := cl.db.Strings(ctx, running)
		if err != nil || len(rows) == 0 {
			return cl.ctx, err
		}
		if err := wait.Sleep(ctx, pollEvery); err != nil {
			return ctx, err
		}
	}
}

// awaitRivals waits for other claims of the run or of its tables to end, and fails if one proves to be alive.
// Held says that the claim of the run is ours by now.
func (cl *claimer) awaitRivals(ctx context.Context, ours claim, held bool) error {
	isRival := func(c claim) bool {
		if c.Run == ours.Run {
			return !held
		}
		return slices.ContainsFunc(c.Tables, func(t string) bool { return slices.Contains(ours.Tables, t) })
	}
	firstSeen := map[string]int64{} // the rows that each rival had been sent
	deadline := time.Now().Add(rivalWait)
	for {
		claims, err := cl.list(ctx)
		if err != nil {
			return err
		}
		at := slices.IndexFunc(claims, isRival)
		if at < 0 {
			return nil
		}
		rival := claims[at]
		if rows, seen := firstSeen[rival.Run]; !seen {
			firstSeen[rival.Run] = rival.rows
		} else if rival.rows > rows+aliveRows || time.Now().After(deadline) {
			what := cmp.Or(strings.Join(rival.Tables, ", "), "this script")
			return fmt.Errorf("another apply of %s is running, as %s\n  wait for it, or end it with instep abort", what, rival.Holder)
		}
		if err := wait.Sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
}

func (cl *claimer) hold(ctx context.Context, ours claim) error {
	comment, _ := json.Marshal(ours) // strings only
	cl.held = ours
	cl.ctx, cl.cancel = context.WithCancelCause(ctx)
	held := make(chan struct{})
	tell := sync.OnceFunc(func() { close(held) })
	cl.holding.Go(func() {
		var ignored proto.Results
		err := cl.db.Do(cl.ctx, ch.Query{
			Body: "SELECT sleepEachRow(0.05) FROM system.numbers SETTINGS max_block_size = 1, max_threads = 1, " +
				"max_execution_time = 0, max_result_rows = 0, " +
				"max_rows_to_read = 0, replace_running_query = 0, log_comment = " + clickhouse.Literal(string(comment)),
			QueryID: claimPrefix + ours.Run, Result: ignored.Auto(),
			OnResult: func(context.Context, proto.Block) error {
				tell()
				return nil
			},
		})
		cl.cancel(fmt.Errorf("%w: %w", errClaimLost, err))
	})
	select {
	case <-held:
		return nil
	case <-cl.ctx.Done():
		return context.Cause(cl.ctx)
	}
}

// release waits until the server has ended the claim, so that the next command finds the run stopped.
func (cl *claimer) release() {
	if cl.ctx == nil {
		return
	}
	cl.cancel(nil)
	cl.holding.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), releaseWait)
	defer cancel()
	for {
		claims, err := cl.list(ctx)
		ours := slices.ContainsFunc(claims, func(c claim) bool { return c.Run == cl.held.Run && c.Holder == cl.held.Holder })
		if err != nil || !ours {
			return
		}
		if err := wait.Sleep(ctx, pollEvery); err != nil {
			return
		}
	}
}
