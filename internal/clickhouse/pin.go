package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
)

// ErrAnotherServer says that a connection has not reached the server that a DB was pinned to.
var ErrAnotherServer = errors.New("this is another server than the one that instep has been writing to, or the database has been dropped")

// identity tells a server from the others behind a load balancer. Either UUID may be missing, and is then "".
type identity struct{ server, database string }

func identitySQL(database string) string {
	const known = "replaceAll(toString(%s), '00000000-0000-0000-0000-000000000000', '')"
	return fmt.Sprintf("SELECT "+known+", "+known+" FROM system.databases WHERE name = %s", "serverUUID()", "any(uuid)", Literal(database))
}

// is takes a server whose files have moved to another host, and one on which the database has been made anew.
func (pinned identity) is(found identity) bool {
	return pinned == found || pinned.server != "" && pinned.server == found.server || pinned.database != "" && pinned.database == found.database
}

// pin is shared by all that is opened from one address.
type pin = atomic.Pointer[identity]

// Pin makes every later connection from the DB's address fail with ErrAnotherServer, unless it reaches this server.
func (db *DB) Pin(ctx context.Context) error {
	rows, err := db.Strings(ctx, identitySQL(db.Address.Database))
	if err == nil {
		db.Address.pinned.Store(&identity{server: rows[0][0], database: rows[0][1]})
	}
	return err
}

func (c *connection) checkPin(ctx context.Context) error {
	pinned := c.address.pinned.Load()
	if pinned == nil {
		return nil
	}
	var server, database proto.ColStr
	var found identity
	err := c.do(ctx, ch.Query{
		Body:   identitySQL(c.address.Database),
		Result: proto.Results{{Data: &server}, {Data: &database}},
		OnResult: func(_ context.Context, block proto.Block) error {
			if block.Rows > 0 {
				found = identity{server: server.Row(0), database: database.Row(0)}
			}
			return nil
		},
	})
	if err == nil && !pinned.is(found) {
		return ErrAnotherServer
	}
	return err
}
