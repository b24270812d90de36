package sink

import (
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
	label  label // empty unless instep made it
	// columns are those that hold the source's, and names are all.
	columns []column
	names   []string
}

type column struct {
	name           string
	origin         origin
	inPartitionKey bool
}

func hasObject(objects []*object, name string) bool {
	return slices.ContainsFunc(objects, func(o *object) bool { return o.name == name })
}

// holder returns the place of the stored column that holds a column of the table, or -1. Of several
// it is the last: a log gets a new one when the type changes.
func (o *object) holder(t *schema.Table, c schema.Column) int {
	for i, stored := range slices.Backward(o.columns) {
		if stored.origin.Table == t.ID && stored.origin.Column == c.ID && holds(stored.origin.Type, c.Type) {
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
