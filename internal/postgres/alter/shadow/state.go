package shadow

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/plan"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/schema"
)

// State is the recipes of a transaction's shadows, and how far they have come. It is stored in the journal.
type State struct {
	Table           // the first; embedded, because its keys are stored beside the others
	Others []*Table `json:"others,omitempty"`
	// Hidden is the schema in which the script's new types and functions wait for the commit. It is missing before format 3.
	Hidden string `json:"hidden,omitempty"`
	// Orphans are queries that must find no row once the shadows are filled.
	Orphans []string `json:"orphans,omitempty"`

	Capturing bool `json:"capturing,omitempty"`
	// Checkpoint goes through the tables in turn. See position.
	Checkpoint rebuild.Checkpoint `json:"checkpoint"`
	Indexed    bool               `json:"indexed,omitempty"`
	// Dual says that the triggers may write to the shadows themselves.
	Dual    bool `json:"dual,omitempty"`
	Swapped bool `json:"swapped,omitempty"`
}

// Table is one shadow. The first of its schemas also holds the log of changed keys, and the trigger's function.
type Table struct {
	plan.Rebuild // embedded, because its keys are stored beside the others

	// Slots are those whose subscriptions are restarted after the swap.
	Slots []string `json:"readers,omitempty"`
	// Triggers are as triggerVersions gave them when the capture began. They are missing before format 3.
	Triggers []string `json:"triggers,omitempty"`
	// Lingering are the schemas of the old table and its functions, if those are dropped only after the swap.
	Lingering []string `json:"lingering,omitempty"`
}

func (s *State) tables() []*Table { return append([]*Table{&s.Table}, s.Others...) }

// collect joins what a function gives for each table.
func collect[T any](s *State, of func(*Table) []T) (all []T) {
	for _, t := range s.tables() {
		all = append(all, of(t)...)
	}
	return all
}

func (s *State) schemas() []string { return collect(s, func(t *Table) []string { return t.Schemas }) }

// liveNames are those of the tables, and workNames those of their shadows and logs.
func (s *State) liveNames() []string {
	return collect(s, func(t *Table) []string { return []string{t.table()} })
}
func (s *State) workNames() []string {
	return collect(s, func(t *Table) []string { return []string{t.shadow(), t.log()} })
}

func (s *State) pairs() []topology.ShadowPair { return collect(s, (*Table).pairs) }

// extendPathSQL adds to the search path the schemas of the keys' operators, and of the script's own functions.
func (s *State) extendPathSQL(local bool) string {
	more := collect(s, func(t *Table) []string { return t.Path })
	if s.Hidden != "" {
		more = append(more, s.Hidden)
	}
	return fmt.Sprintf("SELECT pg_catalog.set_config('search_path', concat_ws(', ', nullif(current_setting('search_path'), ''), nullif(%s, '')), %t)",
		postgres.EscapedLiteral(strings.Join(more, ", ")), local)
}

// The names of what a rebuild makes.
const (
	captureTrigger = "instep_capture"
	// keyIndex finds the shadow's rows for a replay, if none of its own indexes does.
	keyIndex = "instep_by_old_key"
)

func (s *Table) table() string    { return s.Tree.Root().Live() }
func (s *Table) shadow() string   { return s.Tree.Root().Clone() }
func (s *Table) log() string      { return s.Schemas[0] + ".instep_changed_keys" }
func (s *Table) function() string { return s.Schemas[0] + "." + captureTrigger + "()" }

func identityIndex(r catalog.Relation) string { return fmt.Sprint("instep_identity_", r.OID) }

// pairs returns each table and partition with its shadow.
func (s *Table) pairs() []topology.ShadowPair {
	pairs := make([]topology.ShadowPair, len(s.Tree))
	for i, r := range s.Tree {
		pairs[i].Table = schema.Name{Schema: r.Schema, Table: r.Name}
		pairs[i].Shadow = schema.Name{Schema: r.CloneSchema, Table: r.Name}
	}
	return pairs
}

// key lists the key's columns, each after a qualifier such as "OLD.", or "".
func (s *Table) key(qualifier string) string {
	return s.listKey(func(k plan.KeyColumn) string { return qualifier + k.Name })
}

// shadowKey is key by the names in the shadow.
func (s *Table) shadowKey(qualifier string) string {
	return s.listKey(func(k plan.KeyColumn) string { return qualifier + k.InShadow() })
}

// newKey is key with each column cast to its type in the shadow.
func (s *Table) newKey(qualifier string) string {
	return s.listKey(func(k plan.KeyColumn) string { return qualifier + k.Name + "::" + k.NewType })
}

// keyTextSQL gives a row's rebuild.Key, which is the JSON array of its columns' texts.
func (s *Table) keyTextSQL() string {
	return "to_json(ARRAY[" + s.listKey(func(k plan.KeyColumn) string { return k.Name + "::text" }) + "])::text"
}

func (s *Table) listKey(write func(plan.KeyColumn) string) string {
	columns := make([]string, len(s.Key))
	for i, k := range s.Key {
		columns[i] = write(k)
	}
	return strings.Join(columns, ", ")
}

// withinSQL is the condition that a row is in a range, by the key's columns in the table or in an ordered shadow.
func (s *Table) withinSQL(key string, r rebuild.Range) string {
	return "true" + s.boundSQL(key, ">", r.After) + s.boundSQL(key, "<=", r.Through)
}

// boundSQL is one more condition, or "" for an end that is open.
func (s *Table) boundSQL(key, operator string, bound rebuild.Key) string {
	var values []string
	if err := json.Unmarshal([]byte(bound), &values); err != nil {
		return ""
	}
	for i, text := range values {
		values[i] = postgres.EscapedLiteral(text) + "::" + s.Key[i].Type
	}
	return fmt.Sprintf(" AND (%s) %s (%s)", key, operator, strings.Join(values, ", "))
}

// copySQL copies the table's rows that meet a condition. Assignment casts them, as ALTER does.
func (s *Table) copySQL(condition string) string {
	var names, values []string
	for _, c := range s.Columns {
		names = append(names, c.Name)
		values = append(values, c.Value)
	}
	return fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s",
		s.shadow(), strings.Join(names, ", "), strings.Join(values, ", "), s.rowsSQL(s.Filled, condition))
}

// rowsSQL is a subquery of what the transaction makes of the table's rows that meet a condition.
func (s *Table) rowsSQL(query plan.Query, condition string) string {
	return fmt.Sprintf("%s(SELECT * FROM %s WHERE %s)%s %s", query.Before, s.table(), condition, query.After, postgres.Ident(s.Tree.Root().Name))
}

// position reads a key of the walk through all tables. That is the table's number, which is left out for the
// first, and then its own key. A number alone is the start of that table, and so the end of the one before.
func position(key rebuild.Key) (table int, own rebuild.Key) {
	number := strings.TrimSuffix(string(key), strings.TrimLeft(string(key), "0123456789"))
	table, _ = strconv.Atoi(number) // 0 if there is none
	return table, key[len(number):]
}

func walkKey(table int, own rebuild.Key) rebuild.Key {
	if table == 0 {
		return own
	}
	return rebuild.Key(strconv.Itoa(table)) + own
}

// locate returns the table that a chunk of the walk is in, and its range there.
func (s *State) locate(r rebuild.Range) (*Table, rebuild.Range) {
	table, after := position(r.After)
	_, through := position(r.Through)
	return s.tables()[table], rebuild.Range{After: after, Through: through}
}
