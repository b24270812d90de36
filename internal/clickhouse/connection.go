package clickhouse

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"net"
	"strconv"
	"sync/atomic"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/liveness"
)

// connection is a client that fails once it has gone silent. The server shows only queries and not
// connections, so each has a client name of its own, by which its query is found.
type connection struct {
	client  *ch.Client
	address Address
	name    string
	// received counts the bytes since the query in hand began, as the server counts those that it sends.
	received atomic.Int64
}

func (a Address) connect(ctx context.Context) (*connection, error) {
	options := a.options
	socket, err := (&net.Dialer{Timeout: options.DialTimeout}).DialContext(ctx, "tcp", options.Address)
	if err != nil {
		return nil, err
	}
	watched := a.watcher.Watch(socket)
	var stream net.Conn = watched
	if options.TLS != nil {
		stream = tls.Client(watched, options.TLS)
	}
	c := &connection{address: a, name: "instep " + rand.Text()[:12]}
	options.ClientName = c.name
	c.client, err = ch.Connect(ctx, counted{stream, &c.received}, options)
	if err != nil {
		_ = watched.Close() // it has failed already
		return nil, err
	}
	watched.Identify(c)
	if err := c.checkPin(ctx); err != nil {
		_ = c.client.Close() // it has only read
		return nil, err
	}
	return c, nil
}

// counted is a socket that counts the bytes that it receives.
type counted struct {
	net.Conn
	received *atomic.Int64
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.received.Add(int64(n))
	return n, err
}

// rowsWithin is how many of liveness's periods the server waits for more of an INSERT's rows. It would
// otherwise show the query as running for five minutes after the connection has died.
const rowsWithin = 6

func (c *connection) do(ctx context.Context, q ch.Query) error {
	if len(q.Input) > 0 {
		seconds := max(1, int(rowsWithin*liveness.Period.Seconds()))
		q.Settings = append([]ch.Setting{{Key: "receive_timeout", Value: strconv.Itoa(seconds)}}, q.Settings...)
	}
	c.received.Store(0)
	return c.client.Do(ctx, q)
}

// Probe implements liveness.Session. A query counts as idle if it has sent what has not arrived.
func (c *connection) Probe(ctx context.Context, end bool) liveness.State {
	state, err := c.probe(ctx, end)
	switch {
	case err == nil:
		return state
	case ch.IsException(err): // such as the lack of a grant on system.processes
		return liveness.Hidden
	}
	return liveness.Unreachable
}

func (c *connection) probe(ctx context.Context, end bool) (liveness.State, error) {
	options := c.address.options
	options.Database = "system"
	options.ReadTimeout = ch.NoTimeout // the context has one
	client, err := ch.Dial(ctx, options)
	if err != nil {
		return 0, err
	}
	defer func() { _ = client.Close() }() // the answer is in
	if client.ServerInfo().DisplayName != c.client.ServerInfo().DisplayName {
		return liveness.Hidden, nil // a load balancer has chosen another server
	}
	ours := "user = currentUser() AND endsWith(client_name, " + Literal(c.name) + ")"
	var sent proto.ColUInt64
	var kind proto.ColStr
	state := liveness.Gone
	onlyReads := false
	err = client.Do(ctx, ch.Query{
		Body:   "SELECT ProfileEvents['NetworkSendBytes'], toString(query_kind) FROM system.processes WHERE " + ours,
		Result: proto.Results{{Data: &sent}, {Data: &kind}},
		OnResult: func(_ context.Context, block proto.Block) error {
			if block.Rows > 0 {
				state = liveness.Working
				onlyReads = kind.Row(0) == "Select"
				if int64(sent[0]) > c.received.Load() {
					state = liveness.Idle
				}
			}
			return nil
		},
	})
	if err != nil {
		return state, err
	}
	// One that writes is left to finish, since ClickHouse would not take back what it has written.
	if end && state == liveness.Idle && onlyReads {
		var ignored proto.Results
		err = client.Do(ctx, ch.Query{
			Body:     "KILL QUERY WHERE " + ours + " ASYNC",
			Result:   ignored.Auto(),
			OnResult: func(context.Context, proto.Block) error { return nil },
		})
	}
	return state, err
}
