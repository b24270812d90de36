package replicate_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// Every table begins with these two columns.
const (
	keyColumn   schema.ColumnID = 1
	valueColumn schema.ColumnID = 2
)

// row is a row's values. The empty text stands for NULL. A row is never modified once it is shared.
type row map[schema.ColumnID]string

func (r row) with(column schema.ColumnID, value string) row {
	next := maps.Clone(r)
	next[column] = value
	return next
}

func (r row) encode(t *schema.Table) []schema.Value {
	values := make([]schema.Value, len(t.Columns))
	for i, c := range t.Columns {
		if r[c.ID] != "" {
			values[i] = schema.Value(r[c.ID])
		}
	}
	return values
}

func (r row) text(t *schema.Table) string {
	var parts []string
	for _, c := range t.Columns {
		parts = append(parts, c.Name+"="+r[c.ID])
	}
	return strings.Join(parts, " ")
}

func rowOf(b *change.Batch, place int) row {
	r := row{}
	for i, c := range b.Table.Columns {
		r[c.ID] = string(b.Columns[i].At(place))
	}
	return r
}

// isAmong reports whether a row has one of the keys of a batch. A nil batch has all.
func (r row) isAmong(keys *change.Batch) bool {
	if keys == nil {
		return true
	}
	for place := range keys.Len() {
		wanted := rowOf(keys, place)
		if !slices.ContainsFunc(keys.Table.Key, func(id schema.ColumnID) bool { return wanted[id] != r[id] }) {
			return true
		}
	}
	return false
}

// content is a table as a reader sees it.
type content struct {
	table *schema.Table
	rows  []row
}

func (c content) String() string {
	var lines []string
	for _, r := range c.rows {
		lines = append(lines, r.text(c.table))
	}
	slices.Sort(lines)
	return fmt.Sprintf("%q", lines)
}

func (c content) emit(keys *change.Batch, emit contract.Emit) error {
	for _, r := range c.rows {
		if !r.isAmong(keys) {
			continue
		}
		if err := emit(r.encode(c.table), 0); err != nil {
			return err
		}
	}
	return nil
}

// memoryTable is one state of a source's table.
type memoryTable struct {
	table *schema.Table
	links []change.Link
	rows  []row
	// writers has the last transaction that wrote each key.
	writers map[string]uint64
}

func (t memoryTable) definition() change.Definition {
	return change.Definition{Table: t.table, Links: t.links}
}

func (t memoryTable) content() content { return content{t.table, t.rows} }

func (t memoryTable) find(key string) int {
	return slices.IndexFunc(t.rows, func(r row) bool { return r[keyColumn] == key })
}

// event is an entry of the log. It defines, drops or truncates its table, tells of a cascade into
// it, or else changes a row.
type event struct {
	table         schema.TableID
	define        *change.Definition
	evidence      schema.Evidence
	drop          bool
	truncate      bool
	cascade       *change.Cascade
	before, after row
	// toasted leaves the value out of the log.
	toasted bool
}

// transaction is what the log has of one, with all tables as it left them.
type transaction struct {
	order  uint64
	name   string // which no other server's transaction has
	at     time.Time
	events []event
	tables map[schema.TableID]memoryTable
}

// statement changes the source.
type statement func(*transaction)

func together(statements ...statement) statement {
	return func(tx *transaction) {
		for _, s := range statements {
			s(tx)
		}
	}
}

func heartbeat(*transaction) {}

func newColumn(id schema.ColumnID, name string) schema.Column {
	return schema.Column{ID: id, Name: name, Type: schema.Type{Kind: schema.Bytes}}
}

func public(name string) schema.Name { return schema.Name{Schema: "public", Table: name} }

func create(id schema.TableID, name string, links ...change.Link) statement {
	return func(tx *transaction) {
		table := &schema.Table{ID: id, Name: public(name), Key: []schema.ColumnID{keyColumn}, LastID: valueColumn}
		table.Columns = []schema.Column{newColumn(keyColumn, "key"), newColumn(valueColumn, "value")}
		tx.define(memoryTable{table: table, links: links}, schema.Evidence{})
	}
}

// references is a foreign key that cascades deletes and updates.
func references(column schema.ColumnID, parent, referenced string) change.Link {
	return change.Link{
		Columns: []schema.ColumnID{column}, Parent: public(parent), Referenced: []string{referenced},
		OnDelete: change.Follow, OnUpdate: change.Follow,
	}
}

func (tx *transaction) define(t memoryTable, evidence schema.Evidence) {
	tx.tables[t.table.ID] = t
	tx.events = append(tx.events, event{table: t.table.ID, define: new(t.definition()), evidence: evidence})
}

// alter edits a copy of the table's definition.
func alter(id schema.TableID, edit func(*schema.Table)) statement {
	return func(tx *transaction) {
		t := tx.tables[id]
		t.table = t.table.Without(func(schema.Column) bool { return false })
		edit(t.table)
		tx.define(t, schema.Evidence{})
	}
}

func rename(id schema.TableID, name string) statement {
	return alter(id, func(t *schema.Table) { t.Name = public(name) })
}

func dropKey(id schema.TableID) statement {
	return alter(id, func(t *schema.Table) { t.Key = nil })
}

// addColumn gives every row one value.
func addColumn(id schema.TableID, name, fill string) statement {
	return func(tx *transaction) {
		t := tx.tables[id]
		table := *t.table
		table.LastID++
		table.Columns = append(slices.Clone(table.Columns), newColumn(table.LastID, name))
		t.table = &table
		t.rows = slices.Clone(t.rows)
		for i, r := range t.rows {
			t.rows[i] = r.with(table.LastID, fill)
		}
		tx.define(t, schema.Evidence{Fill: map[schema.ColumnID]schema.Value{table.LastID: schema.Value(fill)}})
	}
}

// rewrite changes every value, and logs no row.
func rewrite(id schema.TableID) statement {
	return func(tx *transaction) {
		t := tx.tables[id]
		t.rows = slices.Clone(t.rows)
		for i, r := range t.rows {
			t.rows[i] = r.with(valueColumn, r[valueColumn]+"'")
		}
		t.writers = nil
		tx.define(t, schema.Evidence{Doubt: "it was rewritten"})
	}
}

func drop(id schema.TableID) statement {
	return func(tx *transaction) {
		delete(tx.tables, id)
		tx.events = append(tx.events, event{table: id, drop: true})
	}
}

func truncate(id schema.TableID) statement {
	return func(tx *transaction) {
		t := tx.tables[id]
		t.rows = nil
		tx.tables[id] = t
		tx.events = append(tx.events, event{table: id, truncate: true})
	}
}

// put inserts a row, or updates the value of the one that has its key.
func put(id schema.TableID, key, value string) statement {
	return func(tx *transaction) {
		t := tx.tables[id]
		if place := t.find(key); place >= 0 {
			tx.write(id, place, t.rows[place].with(valueColumn, value), false)
			return
		}
		tx.write(id, -1, row{keyColumn: key, valueColumn: value}, false)
	}
}

// update sets one column of a row.
func update(id schema.TableID, key string, column schema.ColumnID, value string) statement {
	return func(tx *transaction) {
		t := tx.tables[id]
		tx.write(id, t.find(key), t.rows[t.find(key)].with(column, value), false)
	}
}

// move gives a row another key, or the same, and leaves its unchanged value out of the log.
func move(id schema.TableID, key, to string) statement {
	return func(tx *transaction) {
		t := tx.tables[id]
		tx.write(id, t.find(key), t.rows[t.find(key)].with(keyColumn, to), true)
	}
}

func remove(id schema.TableID, key string) statement {
	return func(tx *transaction) { tx.write(id, tx.tables[id].find(key), nil, false) }
}

// write logs and makes a change to the row at a place, which is -1 for an insert. After is nil for a delete.
func (tx *transaction) write(id schema.TableID, place int, after row, toasted bool) {
	e := event{table: id, after: after, toasted: toasted}
	if place >= 0 {
		e.before = tx.tables[id].rows[place]
	}
	tx.events = append(tx.events, e)
	tx.apply(id, place, after, true)
}

// apply changes a row and its children. As in MySQL, the log tells only of the first level of a cascade.
func (tx *transaction) apply(id schema.TableID, place int, after row, logged bool) {
	t := tx.tables[id]
	var before row
	t.rows = slices.Clone(t.rows)
	if place >= 0 {
		before = t.rows[place]
		t.rows = slices.Delete(t.rows, place, place+1)
	}
	if after != nil {
		t.rows = append(t.rows, after)
		writers := map[string]uint64{}
		maps.Copy(writers, t.writers)
		writers[after[keyColumn]] = tx.order
		t.writers = writers
	}
	tx.tables[id] = t
	for _, child := range slices.Sorted(maps.Keys(tx.tables)) {
		for _, link := range tx.tables[child].links {
			if link.Parent != t.table.Name || before == nil {
				continue
			}
			referenced := t.table.Columns[slices.IndexFunc(t.table.Columns, func(c schema.Column) bool { return c.Name == link.Referenced[0] })].ID
			if before[referenced] != after[referenced] {
				tx.cascade(child, link, before[referenced], after[referenced], logged)
			}
		}
	}
}

// cascade moves the children of one value to another, or deletes them if that is empty.
func (tx *transaction) cascade(child schema.TableID, link change.Link, from, to string, logged bool) {
	if logged {
		c := &change.Cascade{Link: link, Deleted: to == "", Old: []schema.Value{schema.Value(from)}}
		if to != "" {
			c.New = []schema.Value{schema.Value(to)}
		}
		tx.events = append(tx.events, event{table: child, cascade: c})
	}
	for _, r := range tx.tables[child].rows {
		if r[link.Columns[0]] != from {
			continue
		}
		var after row
		if to != "" {
			after = r.with(link.Columns[0], to)
		}
		tx.apply(child, tx.tables[child].find(r[keyColumn]), after, false)
	}
}

// Decode implements change.Decoder.
func (e event) Decode(t *schema.Table) ([]change.Row, error) {
	inPlace := e.before != nil && e.after != nil && len(t.Key) > 0 && e.before[keyColumn] == e.after[keyColumn]
	var rows []change.Row
	if e.before != nil && !inPlace {
		rows = append(rows, change.Row{Op: change.Delete, Values: e.before.encode(t)})
	}
	if e.after == nil {
		return rows, nil
	}
	next := change.Row{Op: change.Insert, Values: e.after.encode(t)}
	if inPlace {
		next.Op = change.Update
	}
	if place := t.Index(valueColumn); e.toasted && len(t.Key) > 0 && place >= 0 {
		next.Values[place] = nil
		next.Unlogged = []int{place}
	}
	return append(rows, next), nil
}
