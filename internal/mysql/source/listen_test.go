package source

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/mysql/binlog"
	"instep/internal/replicate/contract"
)

// TestListenFromTop checks the way to an offset above 4 GB against the server's own way to a lower one.
func TestListenFromTop(t *testing.T) {
	for name, server := range servers {
		t.Run(name, func(t *testing.T) {
			m := newMirror(t, server, "top", "FLUSH BINARY LOGS; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
			m.must(m.follow(contract.Resume{}))
			from, err := binlog.End(t.Context(), m.source.server.DB)
			m.must(err)
			m.exec("INSERT INTO t VALUES (2); FLUSH BINARY LOGS; INSERT INTO t VALUES (3)")
			var events []string
			note := func(e binlog.Event) error {
				events = append(events, fmt.Sprint(e.Type, e.End))
				if e.Type == replication.XID_EVENT && e.End.File != from.File {
					return errEnough
				}
				return nil
			}
			m.must(m.source.log.readSome(t.Context(), binlog.Start{Position: from}, note))
			want := events
			events = nil
			err = m.source.log.listenFromTop(t.Context(), from, eachEvent{m.source.log, note})
			if !errors.Is(err, errEnough) || !slices.Equal(events, want) {
				t.Errorf("it gives %v and the error %v, and the server %v", events, err, want)
			}
		})
	}
}
