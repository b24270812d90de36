package shadow

import (
	"encoding/json"
	"fmt"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/plan"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/schema"
)

// State is a rebuild's recipe, and how far it has come. It is stored in the journal.
type State struct {
	plan.Rebuild // embedded, because its keys are stored beside the others

	// Rows is the server's estimate for the table.
	Rows int64 `json:"rows"`
	// Schemas are the work schemas. The first also holds the log of changed keys, and the trigger's function.
	Schemas []string `json:"schemas"`
	// Slots are those whose subscriptions are restarted after the swap.
	Slots []string `json:"readers,omitempty"`

	Capturing bool `json:"capturing,omitempty"`
	// Triggers are as triggerVersions gave them when the capture began. They are missing before format 3.
	Triggers   []string           `json:"triggers,omitempty"`
	Checkpoint rebuild.Checkpoint `json:"checkpoint"`
	Indexed    bool               `json:"indexed,omitempty"`
	// Dual says that the trigger may write to the shadow itself.
	Dual    bool `json:"dual,omitempty"`
	Swapped bool `json:"swapped,omitempty"`
}

// The names of what a rebuild makes.
const (
	captureTrigger = "instep_capture"
	// keyIndex finds the shadow's rows for a replay, if none of its own indexes does.
	keyIndex = "instep_by_old_key"
)

func (s *State) table() string    { return s.Tree.Root().Live() }
func (s *State) shadow() string   { return s.Tree.Root().Clone() }
func (s *State) log() string      { return s.Schemas[0] + ".instep_changed_keys" }
func (s *State) function() string { return s.Schemas[0] + "." + captureTrigger + "()" }

func identityIndex(r catalog.Relation) string { return fmt.Sprint("instep_identity_", r.OID) }

// pairs returns each table and partition with its shadow.
func (s *State) pairs() []topology.ShadowPair {
	pairs := make([]topology.ShadowPair, len(s.Tree))
	for i, r := range s.Tree {
		pairs[i].Table = schema.Name{Schema: r.Schema, Table: r.Name}
		pairs[i].Shadow = schema.Name{Schema: r.CloneSchema, Table: r.Name}
	}
	return pairs
}

// key lists the key's columns, each after a qualifier such as "OLD.", or "".
func (s *State) key(qualifier string) string {
	return s.listKey(func(k plan.KeyColumn) string { return qualifier + k.Name })
}

// newKey is key with each column cast to its type in the shadow.
func (s *State) newKey(qualifier string) string {
	return s.listKey(func(k plan.KeyColumn) string { return qualifier + k.Name + "::" + k.NewType })
}

// keyTextSQL gives a row's rebuild.Key, which is the JSON array of its columns' texts.
func (s *State) keyTextSQL() string {
	return "to_json(ARRAY[" + s.listKey(func(k plan.KeyColumn) string { return k.Name + "::text" }) + "])::text"
}

func (s *State) listKey(write func(plan.KeyColumn) string) string {
	columns := make([]string, len(s.Key))
	for i, k := range s.Key {
		columns[i] = write(k)
	}
	return strings.Join(columns, ", ")
}

// withinSQL is the condition that a row is in a range.
func (s *State) withinSQL(r rebuild.Range) string {
	return "true" + s.boundSQL(">", r.After) + s.boundSQL("<=", r.Through)
}

// boundSQL is one more condition, or "" for an end that is open.
func (s *State) boundSQL(operator string, bound rebuild.Key) string {
	var values []string
	if err := json.Unmarshal([]byte(bound), &values); err != nil {
		return ""
	}
	for i, text := range values {
		values[i] = postgres.EscapedLiteral(text) + "::" + s.Key[i].Type
	}
	return fmt.Sprintf(" AND (%s) %s (%s)", s.key(""), operator, strings.Join(values, ", "))
}

// copySQL copies the table's rows that meet a condition. Assignment casts them, as ALTER does.
func (s *State) copySQL(condition string) string {
	var names, values []string
	for _, c := range s.Columns {
		names = append(names, c.Name)
		values = append(values, c.Value)
	}
	return fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s WHERE %s",
		s.shadow(), strings.Join(names, ", "), strings.Join(values, ", "), s.table(), condition)
}
