package sink

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
	"instep/internal/wait"
)

// catalog describes the tables and views of the copy's database, and runs the DDL on them, so that its
// cache never outlives a change of its own. It is safe for concurrent use.
type catalog struct {
	db    *clickhouse.DB
	owner string
	state *stateStore // only the copy's writer may run DDL

	reading sync.RWMutex // keeps a description that DDL has outdated from entering objects
	mu      sync.Mutex
	objects map[string]*object // by name; an entry goes when its table is altered
}

// describer is catalog.object or catalog.readObject.
type describer func(ctx context.Context, name string) (*object, error)

// reset replaces the cache.
func (c *catalog) reset(objects []*object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.objects = map[string]*object{}
	for _, o := range objects {
		c.objects[o.name] = o
	}
}

// object describes what has a name, from the cache if it can.
func (c *catalog) object(ctx context.Context, name string) (*object, error) {
	c.mu.Lock()
	o := c.objects[name]
	c.mu.Unlock()
	if o != nil {
		return o, nil
	}
	return c.readObject(ctx, name)
}

// readObject describes what has a name, from the server, and caches that if it exists.
func (c *catalog) readObject(ctx context.Context, name string) (*object, error) {
	c.reading.RLock()
	defer c.reading.RUnlock()
	objects, err := c.readObjects(ctx, name)
	if err != nil {
		return nil, err
	}
	if len(objects) == 0 {
		return &object{name: name}, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.objects[name] = objects[0]
	return objects[0], nil
}

func (c *catalog) forget(name string) {
	c.reading.Lock()
	defer c.reading.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.objects, name)
}

// readObjects describes the one that has a name, or all for "". It leaves the cache alone.
func (c *catalog) readObjects(ctx context.Context, name string) ([]*object, error) {
	where := func(column string) string {
		text := " WHERE database = " + clickhouse.Literal(c.db.Address.Database)
		if name != "" {
			text += " AND " + column + " = " + clickhouse.Literal(name)
		}
		return text
	}
	rows, err := c.db.Strings(ctx, "SELECT name, comment FROM system.tables"+where("name"))
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	objects := make([]*object, len(rows))
	byName := map[string]*object{}
	for i, row := range rows {
		o := &object{name: row[0], exists: true}
		if err := json.Unmarshal([]byte(row[1]), &o.label); err != nil {
			o.label = label{} // the comment is a user's
		}
		objects[i] = o
		byName[o.name] = o
	}
	if name != "" && objects[0].label.Role == viewRole {
		return objects, nil
	}
	rows, err = c.db.Strings(ctx, "SELECT table, name, comment, toString(is_in_partition_key) FROM system.columns"+where("table")+
		" ORDER BY table, position")
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		o := byName[row[0]]
		if o == nil {
			continue
		}
		stored := column{name: row[1], inPartitionKey: row[3] == "1"}
		o.names = append(o.names, stored.name)
		if err := json.Unmarshal([]byte(row[2]), &stored.origin); err == nil && stored.origin.Table != "" {
			o.columns = append(o.columns, stored)
		}
	}
	return objects, nil
}

// materializedViews returns those that read a table.
func (c *catalog) materializedViews(ctx context.Context, table string) ([]clickhouse.Name, error) {
	rows, err := c.db.Strings(ctx, "SELECT d, t FROM system.tables ARRAY JOIN dependencies_database AS d, dependencies_table AS t WHERE "+
		clickhouse.Name{Database: c.db.Address.Database, Table: table}.WhereTable())
	var readers []clickhouse.Name
	for _, row := range rows {
		readers = append(readers, clickhouse.Name{Database: row[0], Table: row[1]})
	}
	return readers, err
}

// checkMayCreate fails if a name is taken by something else than we would make there.
func (c *catalog) checkMayCreate(ctx context.Context, name string, want label) error {
	o, err := c.readObject(ctx, name)
	if err != nil {
		return classify(err)
	}
	return c.checkOwner(o, want)
}

func (c *catalog) checkOwner(o *object, want label) error {
	full := c.db.Address.Database + "." + o.name
	switch {
	case !o.exists:
	case o.name == StateTable:
		return contract.Faultf("%s is where instep keeps its state; rename the table in the source, or leave it out", full)
	case o.label.Owner == "":
		return contract.Faultf("%s exists in ClickHouse, and instep did not make it; rename or drop it, or leave the table out", full)
	case o.label.Owner != c.owner:
		return contract.Faultf("%s belongs to the copy %s; give each copy a database of its own", full, o.label.Owner)
	case o.label.Role != want.Role || o.label.Of != want.Of:
		return contract.Faultf("the name %s is in use for %s; rename one of the two tables, or leave one out", full, o.label.Of)
	}
	return nil
}

// ddl runs a statement that changes the named table or view.
func (c *catalog) ddl(ctx context.Context, name, sql string) error {
	if err := c.state.fence(ctx); err != nil {
		return err
	}
	defer c.forget(name)
	return c.runSerially(ctx, sql)
}

// runSerially runs a statement under the copy's one query id. The server runs one such at a time, so
// the last statement of a process that was killed ends before the next one's first begins.
func (c *catalog) runSerially(ctx context.Context, sql string) error {
	queryID := "instep " + c.db.Address.Database + " " + c.owner
	for {
		var ignored proto.Results
		err := c.db.Do(ctx, ch.Query{Body: sql, QueryID: queryID, Result: ignored.Auto()})
		if clickhouse.Code(err) != proto.ErrQueryWithSameIDIsAlreadyRunning {
			return err
		}
		if err := wait.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

// alter runs an ALTER TABLE, if there are any clauses, once the table has no unfinished mutation.
func (c *catalog) alter(ctx context.Context, table string, clauses []string, limit time.Duration) error {
	if len(clauses) == 0 {
		return nil
	}
	if err := c.db.AwaitMutations(ctx, table, limit); err != nil {
		return err
	}
	return c.ddl(ctx, table, "ALTER TABLE "+c.db.Table(table)+" "+strings.Join(clauses, ", "))
}

func (c *catalog) drop(ctx context.Context, name string) error {
	return c.ddl(ctx, name, "DROP TABLE IF EXISTS "+c.db.Table(name))
}
