package source

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/shape"
	"instep/internal/replicate"
	"instep/internal/schema"
)

// table is a wanted table as of the stream's position.
type table struct {
	id    schema.TableID
	name  schema.Name
	shape *shape.Table
	// unsure, if set, says why the shape may be wrong. The next survey ends that.
	unsure string
	// disputed says that the last survey found it otherwise.
	disputed bool
}

// note is a definition's note.
type note struct {
	Format int          `json:"format"`
	Shape  *shape.Table `json:"shape"`
	Unsure string       `json:"unsure,omitempty"`
}

// child is a table with one of its links.
type child struct {
	*table
	link change.Link
}

// tables are the wanted tables, and what the stream has seen of DDL.
type tables struct {
	byName map[schema.Name]*table
	// children are by parent, or nil if they must be worked out again.
	children map[schema.Name][]child
	// version changes whenever a table does.
	version int
	// changedAt is where each name was last in DDL. That of a database has no table.
	changedAt map[schema.Name]binlog.Position
}

func (ts *tables) names() []schema.Name { return slices.Collect(maps.Keys(ts.byName)) }

// restore takes up stored definitions. After a gap there is no telling what has become of them.
func (ts *tables) restore(stored []change.Definition, gap bool) error {
	ts.byName, ts.changedAt = map[schema.Name]*table{}, map[schema.Name]binlog.Position{}
	for _, d := range stored {
		var n note
		err := json.Unmarshal(d.Note, &n)
		if err := checkFormat(n.Format); err != nil {
			return err
		}
		if gap && (err != nil || n.Shape == nil) { // another kind of source has defined it
			n.Shape = &shape.Table{LastID: d.Table.LastID}
		} else if err != nil || n.Shape == nil {
			return replicate.Fatalf("its record of %s is damaged", d.Table.Name)
		}
		n.Shape.Links = d.Links
		if gap {
			n.Unsure = cmp.Or(n.Unsure, "part of the log was missed")
		}
		ts.byName[d.Table.Name] = &table{id: d.Table.ID, name: d.Table.Name, shape: n.Shape, unsure: n.Unsure}
	}
	return nil
}

func (ts *tables) childrenOf(parent schema.Name) []child {
	if ts.children == nil {
		ts.children = map[schema.Name][]child{}
		for _, t := range ts.byName {
			for _, link := range t.shape.Links {
				ts.children[link.Parent] = append(ts.children[link.Parent], child{t, link})
			}
		}
	}
	return ts.children[parent]
}

func newTable(name schema.Name, s *shape.Table) *table {
	return &table{id: schema.TableID(rand.Text()[:12]), name: name, shape: s}
}

// define announces a table as it now is.
func (ts *tables) define(h change.Handler, t *table, evidence schema.Evidence) error {
	ts.byName[t.name] = t
	ts.children = nil
	t.disputed = false
	ts.version++
	text, _ := json.Marshal(note{noteFormat, t.shape, t.unsure}) // numbers and strings
	evidence.Doubt = cmp.Or(t.unsure, evidence.Doubt)
	return h.Define(change.Definition{
		Table: t.shape.Logical(t.id, t.name), Problem: t.shape.Unfit, Pending: t.unsure != "", Links: t.shape.Links, Note: text,
	}, evidence)
}

func (ts *tables) drop(h change.Handler, t *table) error {
	ts.forget(t)
	return h.Drop(t.id)
}

// supersede is drop for a table whose rows live on in another.
func (ts *tables) supersede(h change.Handler, t *table) error {
	ts.forget(t)
	return h.Supersede(t.id)
}

func (ts *tables) forget(t *table) {
	if ts.byName[t.name] == t {
		delete(ts.byName, t.name)
	}
	ts.children = nil
	ts.version++
}

// lose gives up on a table's definition until the next survey.
func (st *stream) lose(h change.Handler, t *table, why string) error {
	if t.unsure != "" {
		return nil
	}
	t.unsure = why
	signal(st.nudges)
	return st.tables.define(h, t, schema.Evidence{})
}

// doubtWithChildren is for a table, wanted or not, whose rows have changed in an unknown way.
func (st *stream) doubtWithChildren(h change.Handler, name schema.Name, why string) {
	if t := st.tables.byName[name]; t != nil {
		h.Doubt(t.id, why)
	}
	for _, c := range st.tables.childrenOf(name) {
		anyCascade(h, c)
	}
}

// suspectNewLinks returns a function which says that the links added meanwhile may have acted already.
func (ts *tables) suspectNewLinks(h change.Handler) func() {
	had := map[*table][]change.Link{}
	for _, t := range ts.byName {
		had[t] = t.shape.Links
	}
	return func() {
		for t, links := range had {
			suspectOthers(h, t, links)
		}
	}
}

// suspectOthers is anyCascade for each link of a table but the known ones.
func suspectOthers(h change.Handler, t *table, known []change.Link) {
	for _, link := range t.shape.Links {
		if !slices.ContainsFunc(known, link.Equal) {
			anyCascade(h, child{t, link})
		}
	}
}

// anyCascade says that a link may have done all that it can to any row.
func anyCascade(h change.Handler, c child) {
	if c.link.OnDelete != "" {
		h.Cascade(c.id, change.Cascade{Link: c.link, Deleted: true})
	}
	if c.link.OnUpdate != "" {
		h.Cascade(c.id, change.Cascade{Link: c.link})
	}
}
