// Package tracker keeps the definitions of a copy's MySQL tables as of the stream's position.
//
// A table is read from the catalog once, and from then on follows the DDL in the binary log, so the
// stream can be any distance behind. These rules hold:
//
//   - Nothing is guessed. A table whose DDL was not understood, or whose rows are logged otherwise
//     than its definition says, is unsure. Its rows are passed over until a catalog scan defines it
//     again, and then it is loaded.
//   - A scan is applied once the stream has reached the position at which it ended, and only to tables
//     that have had no DDL since it began.
//   - A copy follows a table's name. Only a rebuild that announces its swap keeps the copy's rows.
package tracker

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/shape"
	"instep/internal/mysql/source/catalog"
	"instep/internal/mysql/value"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// Table is a wanted table as of the stream's position. Only the Tracker changes it.
type Table struct {
	ID    schema.TableID
	Name  schema.Name
	Shape *shape.Table
	// Unsure, if set, says why the shape may be wrong. The next catalog scan ends that.
	Unsure string
	// disputed says that the last scan found it otherwise.
	disputed bool
}

func newTable(name schema.Name, s *shape.Table, unsure string) *Table {
	return &Table{ID: schema.TableID(rand.Text()[:12]), Name: name, Shape: s, Unsure: unsure}
}

// NoteFormat numbers what a copy stores for a MySQL source: each table's note, and a position's.
const NoteFormat = 1

// CheckFormat refuses a note that a later release has stored.
func CheckFormat(format int) error {
	if format > NoteFormat {
		return contract.Fatalf("its state of the MySQL source has format %d, and this instep knows up to %d\n  use a newer instep",
			format, NoteFormat)
	}
	return nil
}

// note is a Table as a copy stores it, with its definition.
type note struct {
	Format int          `json:"format"`
	Shape  *shape.Table `json:"shape"`
	Unsure string       `json:"unsure,omitempty"`
}

// Tracker has the wanted tables, and what the stream has seen of DDL. It belongs to the stream's goroutine.
type Tracker struct {
	scope       *catalog.Scope
	charsets    *value.Charsets
	requestScan func()

	byName map[schema.Name]*Table
	// children are by parent, or nil if they must be worked out again.
	children map[schema.Name][]Child
	version  int
	// changedAt is where each name was last in DDL. That of a database has no table.
	changedAt map[schema.Name]binlog.Position
}

// New returns a tracker with no tables. RequestScan asks for a catalog scan soon, and must not block.
func New(scope *catalog.Scope, charsets *value.Charsets, requestScan func()) *Tracker {
	return &Tracker{
		scope: scope, charsets: charsets, requestScan: requestScan,
		byName: map[schema.Name]*Table{}, changedAt: map[schema.Name]binlog.Position{},
	}
}

// Restore takes up stored definitions. After a gap in the log there is no telling what has become of them.
func (tr *Tracker) Restore(stored []change.Definition, afterGap bool) error {
	for _, d := range stored {
		var n note
		decoding := json.Unmarshal(d.Note, &n)
		if err := CheckFormat(n.Format); err != nil {
			return err
		}
		if decoding != nil || n.Shape == nil {
			if !afterGap {
				return contract.Fatalf("its record of %s is damaged", d.Table.Name)
			}
			n.Shape = &shape.Table{LastID: d.Table.LastID} // another kind of source has defined it
		}
		n.Shape.Links = d.Links
		if afterGap {
			n.Unsure = cmp.Or(n.Unsure, "part of the log was missed")
		}
		tr.byName[d.Table.Name] = &Table{ID: d.Table.ID, Name: d.Table.Name, Shape: n.Shape, Unsure: n.Unsure}
	}
	return nil
}

// Table returns nil unless a wanted table has the folded name.
func (tr *Tracker) Table(name schema.Name) *Table { return tr.byName[name] }

// Names are in no order.
func (tr *Tracker) Names() []schema.Name { return slices.Collect(maps.Keys(tr.byName)) }

// Version changes whenever a table does. It is never negative.
func (tr *Tracker) Version() int { return tr.version }

// define announces a table as it now is.
func (tr *Tracker) define(h change.Handler, t *Table, evidence schema.Evidence) error {
	tr.byName[t.Name] = t
	tr.children = nil
	tr.version++
	t.disputed = false
	text, _ := json.Marshal(note{NoteFormat, t.Shape, t.Unsure}) // numbers and strings
	evidence.Doubt = cmp.Or(t.Unsure, evidence.Doubt)
	return h.Define(change.Definition{
		Table: t.Shape.Logical(t.ID, t.Name), Problem: t.Shape.Unfit, Pending: t.Unsure != "", Links: t.Shape.Links, Note: text,
	}, evidence)
}

func (tr *Tracker) drop(h change.Handler, t *Table) error {
	tr.forget(t)
	return h.Drop(t.ID)
}

// supersede is drop for a table whose rows live on in another.
func (tr *Tracker) supersede(h change.Handler, t *Table) error {
	tr.forget(t)
	return h.Supersede(t.ID)
}

func (tr *Tracker) forget(t *Table) {
	if tr.byName[t.Name] == t {
		delete(tr.byName, t.Name)
	}
	tr.children = nil
	tr.version++
}

// MarkUnsure gives up on a table's definition until the next catalog scan.
func (tr *Tracker) MarkUnsure(h change.Handler, t *Table, why string) error {
	if t.Unsure != "" {
		return nil
	}
	t.Unsure = why
	tr.requestScan()
	return tr.define(h, t, schema.Evidence{})
}

// DoubtAll is for a change that may have been to the rows of any table.
func (tr *Tracker) DoubtAll(h change.Handler, why string) {
	for _, t := range tr.byName {
		h.Doubt(t.ID, why)
	}
}

// DoubtWithChildren is for a table, wanted or not, whose rows have changed in an unknown way.
func (tr *Tracker) DoubtWithChildren(h change.Handler, name schema.Name, why string) {
	if t := tr.byName[name]; t != nil {
		h.Doubt(t.ID, why)
	}
	for _, c := range tr.Children(name) {
		c.Table.cascadeAnywhere(h, c.Link)
	}
}
