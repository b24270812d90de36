package e2e

import (
	"bytes"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/mysql/binlog"
	"instep/internal/testdb"
)

// disguising gives rows events that hold one of two marks the type 172, in which MariaDB 12.3 logs a
// large row. Those with the second are also flagged as ignorable.
func disguising() (requests, replies testdb.Relay) {
	requests = func(to io.Writer, from io.Reader) { _, _ = io.Copy(to, from) }
	replies = func(to io.Writer, from io.Reader) {
		const typeAt, flagsAt = 9, 22 // after the packet's header and its status
		err := testdb.RelayGreetingWithoutTLS(to, from)
		for err == nil {
			var packet []byte
			packet, err = testdb.ReadMySQLPacket(from)
			if err != nil {
				return
			}
			if len(packet) > flagsAt && packet[4] == 0 && binlog.RowsKind(replication.EventType(packet[typeAt])) != binlog.NotRows {
				if bytes.Contains(packet, []byte("unknown")) {
					packet[typeAt] = 172
				}
				if bytes.Contains(packet, []byte("ignorable")) {
					packet[typeAt] = 172
					packet[flagsAt] |= byte(replication.LOG_EVENT_IGNORABLE_F)
				}
			}
			_, err = to.Write(packet)
		}
	}
	return requests, replies
}

func TestUnknownEventsInRun(t *testing.T) {
	t.Parallel()
	for _, from := range []string{"mysql", "mariadb"} {
		t.Run(from, func(t *testing.T) {
			t.Parallel()
			r, dir := routeWithTable(t, itinerary{from: from, to: []string{"postgres"}}), t.TempDir()
			source, _ := proxied(t, r.origin.url(), disguising)
			must(t, r.writePipelineFile(dir, pipelineFile{name: "p", source: source}))
			catchUp := func(statements string) string {
				must(t, r.exec(statements))
				run, err := r.start(dir, "run", "p.yaml", "--until-caught-up")
				must(t, err)
				must(t, run.succeeds())
				must(t, r.same(r.name+"_p"))
				return run.String()
			}
			catchUp("CREATE TABLE notes (id int PRIMARY KEY, s varchar(20))")
			if out := catchUp("INSERT INTO notes VALUES (1, 'ignorable'); DELETE FROM notes"); strings.Contains(out, "type 172") {
				t.Fatalf("an ignorable event has cost a reload:\n%s", out)
			}
			for _, statements := range []string{
				"INSERT INTO notes VALUES (2, 'unknown')",
				"XA START 'u'; INSERT INTO notes VALUES (3, 'unknown'); XA END 'u'; XA PREPARE 'u'; XA COMMIT 'u'",
			} {
				if out := catchUp(strings.ReplaceAll(statements, "'u'", "'"+r.name+"'")); !strings.Contains(out, "type 172") {
					t.Fatalf("the event is not named:\n%s", out)
				}
			}
		})
	}
}

func TestUnknownEventsInApply(t *testing.T) {
	t.Parallel()
	w, err := newWorld(t.Context(), usual)
	must(t, err)
	defer w.close()
	const change = "ALTER TABLE t MODIFY id BIGINT"
	must(t, w.both("CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(20)); INSERT INTO t VALUES (1, 'old')"))
	target, _ := proxied(t, w.server.URL(source), disguising)
	apply, err := w.start("", "apply", target, "--json", "--hold", "-e", change)
	must(t, err)
	must(t, apply.await(regexp.MustCompile(`"phase":"holding"`)))
	must(t, w.both("UPDATE t SET s = 'unknown'"))
	must(t, apply.await(regexp.MustCompile(`type 172`)))
	_, err = w.run("cutover", w.server.URL(source))
	must(t, err)
	must(t, apply.succeeds())
	must(t, w.sameAsNative(change))
}
