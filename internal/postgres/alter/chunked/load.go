package chunked

import (
	"context"
	"strings"
	"time"

	"instep/internal/postgres/alter/pressure"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/subscribers/topology"
)

// lagInterval spaces the measurements of subscribers that keep up, since each costs a commit.
const lagInterval = time.Second

// load measures what throttles the chunks. Unlike a shadow's rows, theirs go to the subscribers too.
type load struct {
	session *session.Session
	links   []*topology.Link
	keptUp  time.Time
}

func newLoad(sess *session.Session, servers *topology.Topology) *load {
	l := &load{session: sess}
	for _, node := range servers.Subscribers {
		l.links = append(l.links, node.In...)
	}
	return l
}

// excess says which limit is passed, or returns "". What cannot be read counts as too high.
func (l *load) excess(ctx context.Context) string {
	opts := l.session.Job.Options
	reason := pressure.Excess(ctx, l.session.Server.Pool, opts)
	if reason != "" || time.Since(l.keptUp) < lagInterval {
		return reason
	}
	for _, link := range l.links {
		if err := link.CheckLag(ctx, opts.MaxLag); err != nil {
			reason, _, _ = strings.Cut(err.Error(), "\n")
			return reason
		}
	}
	l.keptUp = time.Now()
	return ""
}
