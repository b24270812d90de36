package alter_test

import (
	"bytes"
	"context"
	"io"
	"sync/atomic"
	"testing"

	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/migrate"
	"instep/internal/testdb"
)

// cluster stands for a cluster, which the test server cannot be. It sends the statement that has a
// mark on without its ON CLUSTER, or not at all, and replaces the answer.
type cluster struct {
	// code is the error that it answers with. Without one it stays silent.
	code proto.Error
	// queued says that this server has not come to the statement yet.
	queued bool
	sent   atomic.Int64
}

const (
	marked    = "/* marked */"
	onCluster = "ON CLUSTER c"
)

func (c *cluster) start(w *world) string {
	proxy, err := testdb.StartProxy(w.Context(), server.Addr, c.relays)
	w.must(err)
	w.Cleanup(proxy.Close)
	return "clickhouse://" + proxy.Addr + "/" + w.name
}

func (c *cluster) relays() (requests, replies testdb.Relay) {
	var answering atomic.Bool
	requests = func(to io.Writer, from io.Reader) {
		relay(to, from, func(data []byte) []byte {
			if !bytes.Contains(data, []byte(marked)) || bytes.Contains(data, []byte("formatQuery")) || bytes.Contains(data, []byte("instep_rehearsal")) ||
				bytes.Contains(data, []byte("apply_journal")) {
				return data
			}
			c.sent.Add(1)
			answering.Store(true)
			if c.queued {
				data = bytes.Replace(data, []byte("ALTER"), []byte("WAITS"), 1)
			}
			return bytes.Replace(data, []byte(onCluster), bytes.Repeat([]byte(" "), len(onCluster)), 1)
		})
	}
	replies = func(to io.Writer, from io.Reader) {
		relay(to, from, func(data []byte) []byte {
			if !answering.Load() {
				return data
			}
			var answer proto.Buffer
			if c.code != 0 {
				proto.ServerCodeException.Encode(&answer)
				(&proto.Exception{Code: c.code, Name: "DB::Exception", Message: "1 of 3 hosts has not answered"}).EncodeAware(&answer, proto.Version)
			}
			return answer.Buf
		})
	}
	return requests, replies
}

func relay(to io.Writer, from io.Reader, change func([]byte) []byte) {
	for buffer := make([]byte, 1<<20); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if _, err := to.Write(change(buffer[:n])); err != nil {
			return
		}
	}
}

func (w *world) sumBecomes(want string) {
	w.Helper()
	w.until(func() bool {
		return w.sql("SELECT countIf(NOT is_done) FROM system.mutations WHERE database = '$db'") == "0" && w.sql("SELECT sum(x) FROM $db.t") == want
	})
}

func TestUnknownOutcomes(t *testing.T) {
	t.Parallel()
	const (
		clustered = "ALTER TABLE t " + onCluster + " UPDATE x = x + 1 " + marked + " WHERE 1"
		plain     = "ALTER TABLE t UPDATE x = x + 1 " + marked + " WHERE 1"
		insert    = "INSERT INTO t SELECT 1, 9, 6, " + marked + " ''"
		next      = "ALTER TABLE t DROP COLUMN s"
	)
	for name, test := range map[string]struct {
		statement string
		cluster   *cluster
		sum       string
	}{
		"a host is down":             {clustered, &cluster{code: proto.ErrTimeoutExceeded}, "66"},
		"this host is behind":        {clustered, &cluster{code: proto.ErrTimeoutExceeded, queued: true}, "60"},
		"one host fails":             {clustered, &cluster{code: proto.ErrMemoryLimitExceeded}, "66"},
		"Keeper's answer is lost":    {plain, &cluster{code: proto.ErrKeeperException}, "66"},
		"an insert's status is lost": {insert, &cluster{code: proto.ErrUnknownStatusOfInsert}, "66"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			url := test.cluster.start(w)
			for range 2 {
				w.fails(w.applyWith(url, test.statement+";"+next, migrate.Options{}), "cannot tell whether", "1 of 3 hosts", "run instep abort", "remove it from the script")
			}
			if sent := test.cluster.sent.Load(); sent != 1 {
				t.Fatalf("the statement was sent %d times", sent)
			}
			w.must(w.abort())
			w.must(w.applyWith(url, next, migrate.Options{}))
			w.sumBecomes(test.sum)
		})
	}
	t.Run("interrupted while it is queued", func(t *testing.T) {
		t.Parallel()
		w, c := newWorld(t), &cluster{queued: true}
		url := c.start(w)
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() {
			_, err := migrate.Apply(ctx, opener(url, nil), []migrate.Source{{Name: "f", Text: clustered}}, migrate.Options{}, w)
			ended <- err
		}()
		w.until(func() bool { return c.sent.Load() == 1 })
		cancel()
		w.fails(<-ended, "interrupted")
		w.fails(w.apply(clustered), "cannot tell whether")
	})
	t.Run("a cluster that does not exist is a plain failure", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t)
		url := (&cluster{code: 701, queued: true}).start(w)
		w.fails(w.applyWith(url, clustered, migrate.Options{}), "code 701")
		w.must(w.apply(plain))
		w.sumBecomes("66")
	})
	t.Run("a statement that keeps out of the query log", func(t *testing.T) {
		t.Parallel()
		w, c := newWorld(t), &cluster{}
		url := c.start(w)
		const script = insert + " SETTINGS log_queries = 0"
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() {
			_, err := migrate.Apply(ctx, opener(url, nil), []migrate.Source{{Name: "f", Text: script}}, migrate.Options{}, w)
			ended <- err
		}()
		w.sumBecomes("66")
		cancel()
		w.fails(<-ended, "interrupted")
		w.fails(w.apply(script), "cannot tell whether")
	})
}
