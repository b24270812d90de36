package sink

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"instep/internal/change"
	"instep/internal/clickhouse"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// role is what one of our tables or views is for.
type role string

const (
	viewRole       role = "view"
	generationRole role = "generation"
	changesRole    role = "changes"
)

// label is the comment of each table and view that we make, as JSON.
type label struct {
	Owner string `json:"instep"`
	Role  role   `json:"role"`
	// Of is the source's table. A generation has none, since it outlives renames.
	Of schema.Name `json:"of,omitzero"`
	// Shape is a view's fingerprint, or a generation's partition key.
	Shape string `json:"shape,omitempty"`
	// Widens is the versionMark of what a view shows, if it has wider types for rows that are not committed yet.
	Widens string `json:"widens,omitempty"`
}

// origin is the comment of each column that holds a column of the source, as JSON.
type origin struct {
	Table  schema.TableID  `json:"table"`
	Column schema.ColumnID `json:"column"`
	Type   schema.Type     `json:"type"` // as stored, which may be wider than the source's
	// After is the last row that a log had when it got the column, if the earlier rows' values are not known.
	After change.Version `json:"after,omitzero"`
}

func comment[T label | origin](value T) string {
	text, _ := json.Marshal(value) // strings and numbers only
	return "COMMENT " + clickhouse.Literal(string(text))
}

// object is a table or a view in the copy's database.
type object struct {
	name   string
	exists bool
	label  // empty unless instep made it
	// columns are those that hold the source's, and names are all.
	columns []column
	names   []string
}

type column struct {
	name string
	origin
	inPartitionKey bool
}

func (s *Sink) viewName(name schema.Name) string {
	if name.Schema == cmp.Or(s.Home, "public") || name.Schema == schema.DroppedSchema {
		return name.Table
	}
	return name.Schema + "_" + name.Table
}

func (s *Sink) changesName(name schema.Name) string { return s.viewName(name) + "_instep_changes" }

func (s *Sink) generationName(g *contract.Generation) string {
	return s.viewName(g.Born) + "_instep_" + g.ID
}

// storageName names the table that holds a generation's rows.
func (s *Sink) storageName(g *contract.Generation) string {
	if s.Log {
		return s.changesName(g.Table.Name)
	}
	return s.generationName(g)
}

// describer is object or readObject.
type describer func(ctx context.Context, name string) (*object, error)

// object describes what has a name, from the cache if it can.
func (s *Sink) object(ctx context.Context, name string) (*object, error) {
	s.mu.Lock()
	o := s.objects[name]
	s.mu.Unlock()
	if o != nil {
		return o, nil
	}
	return s.readObject(ctx, name)
}

func (s *Sink) readObject(ctx context.Context, name string) (*object, error) {
	s.reading.RLock()
	defer s.reading.RUnlock()
	objects, err := s.readObjects(ctx, name)
	if err != nil {
		return nil, err
	}
	if len(objects) == 0 {
		return &object{name: name}, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[name] = objects[0]
	return objects[0], nil
}

func (s *Sink) forget(name string) {
	s.reading.Lock()
	defer s.reading.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.objects, name)
}

// readObjects describes the one that has a name, or all for "".
func (s *Sink) readObjects(ctx context.Context, name string) ([]*object, error) {
	where := func(column string) string {
		text := " WHERE database = " + clickhouse.Literal(s.Address.Database)
		if name != "" {
			text += " AND " + column + " = " + clickhouse.Literal(name)
		}
		return text
	}
	rows, err := s.db.Strings(ctx, "SELECT name, comment FROM system.tables"+where("name"))
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	objects, byName := make([]*object, len(rows)), map[string]*object{}
	for i, row := range rows {
		o := &object{name: row[0], exists: true}
		if json.Unmarshal([]byte(row[1]), &o.label) != nil {
			o.label = label{}
		}
		objects[i], byName[o.name] = o, o
	}
	if name != "" && objects[0].Role == viewRole {
		return objects, nil
	}
	rows, err = s.db.Strings(ctx, "SELECT table, name, comment, toString(is_in_partition_key) FROM system.columns"+where("table")+" ORDER BY table, position")
	for _, row := range rows {
		o, c := byName[row[0]], column{name: row[1], inPartitionKey: row[3] == "1"}
		if o == nil {
			continue
		}
		o.names = append(o.names, c.name)
		if json.Unmarshal([]byte(row[2]), &c.origin) == nil && c.Table != "" {
			o.columns = append(o.columns, c)
		}
	}
	return objects, err
}

// mayMake fails if a name is taken by something else than we would make there.
func (s *Sink) mayMake(ctx context.Context, name string, want label) error {
	o, err := s.readObject(ctx, name)
	if err != nil {
		return blame(err)
	}
	return s.owns(o, want)
}

func (s *Sink) owns(o *object, want label) error {
	switch full := s.Address.Database + "." + o.name; {
	case !o.exists:
	case o.name == stateTable:
		return contract.Faultf("%s is where instep keeps its state; rename the table in the source, or leave it out", full)
	case o.Owner == "":
		return contract.Faultf("%s exists in ClickHouse, and instep did not make it; rename or drop it, or leave the table out", full)
	case o.Owner != s.Owner:
		return contract.Faultf("%s belongs to the copy %s; give each copy a database of its own", full, o.Owner)
	case o.Role != want.Role || o.Of != want.Of:
		return contract.Faultf("the name %s is in use for %s; rename one of the two tables, or leave one out", full, o.Of)
	}
	return nil
}

// holder returns the place of the stored column that holds a column of the table, or -1. Of several
// it is the last: a log gets a new one when the type changes.
func (o *object) holder(t *schema.Table, c schema.Column) int {
	for i, stored := range slices.Backward(o.columns) {
		if stored.Table == t.ID && stored.Column == c.ID && holds(stored.Type, c.Type) {
			return i
		}
	}
	return -1
}

// storedNames returns the stored names of the table's columns.
func (o *object) storedNames(t *schema.Table) ([]string, error) {
	if !o.exists {
		return nil, contract.Reloadf("%s is missing from ClickHouse", o.name)
	}
	names := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		at := o.holder(t, c)
		if at < 0 {
			return nil, contract.Reloadf("%s has lost the column that held %s", o.name, c.Name)
		}
		names[i] = o.columns[at].name
	}
	return names, nil
}

// freeName returns a name for a new column that is like the source's and is not taken.
func freeName(name string, taken []string) string {
	// A dot would make arrays one Nested structure, and a leading _ may be one of ours or a virtual column.
	base := strings.ReplaceAll(name, ".", "_")
	if strings.HasPrefix(base, "_") {
		base = "x" + base
	}
	free := base
	for n := 2; slices.Contains(taken, free); n++ {
		free = base + "_" + strconv.Itoa(n)
	}
	return free
}
