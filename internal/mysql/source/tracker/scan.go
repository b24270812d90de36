package tracker

import (
	"cmp"
	"slices"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/shape"
	"instep/internal/mysql/source/catalog"
	"instep/internal/schema"
)

// Scan is the catalog as it was somewhere between two positions. It holds for any table that has had
// no DDL since the first.
type Scan struct {
	Tables   catalog.Tables
	From, To binlog.Position
}

// ApplyScan must be called once the stream has reached the scan's end. It asks for another scan
// unless every table is now sure.
func (tr *Tracker) ApplyScan(h change.Handler, scan Scan) error {
	names := scan.Tables.Names()
	for name := range tr.byName {
		if scan.Tables[name] == nil {
			names = append(names, name)
		}
	}
	whole := true
	var recovered []*Table // from being unsure
	for _, name := range names {
		t, found := tr.byName[name], scan.Tables[name]
		if tr.changedSince(scan, name) {
			whole = whole && t != nil && t.Unsure == "" && !t.disputed
			continue
		}
		if t == nil {
			t = newTable(name, &shape.Table{}, "first load")
		}
		if t.Unsure != "" && found != nil {
			recovered = append(recovered, t)
		}
		if err := tr.reconcile(h, t, found); err != nil {
			return err
		}
		whole = whole && !t.disputed
	}
	for _, t := range recovered { // the cascades that passed through it meanwhile have not been followed
		t.cascadeNewLinks(h, nil)
	}
	if !whole {
		tr.requestScan()
		return nil
	}
	h.CatalogScanned()
	clear(tr.changedAt)
	return nil
}

// changedSince reports whether DDL may have changed a table, or one of its parents, since the scan began.
func (tr *Tracker) changedSince(scan Scan, name schema.Name) bool {
	names := []schema.Name{name, {Schema: name.Schema}}
	if found := scan.Tables[name]; found != nil {
		for _, link := range found.Links {
			names = append(names, link.Parent)
		}
	}
	return slices.ContainsFunc(names, func(n schema.Name) bool {
		at, changed := tr.changedAt[n]
		return changed && scan.From.Before(at)
	})
}

// reconcile brings a table in line with what a scan found of it, which may be nothing.
func (tr *Tracker) reconcile(h change.Handler, t *Table, listed *shape.Table) error {
	found := t.withOwnIDs(listed)
	switch {
	case t.Unsure == "" && found != nil && found.Equal(t.Shape):
		return tr.takeDetails(h, t, found)
	case t.Unsure == "" && !t.disputed && tr.scope.Wants(t.Name):
		t.disputed = true // MariaDB's catalog can show DDL that it has yet to log
		return nil
	case found == nil:
		t.disputed = false
		return tr.drop(h, t)
	}
	why := cmp.Or(t.Unsure, "its definition changed without a trace in the log")
	t.Shape = found
	t.Unsure = ""
	return tr.define(h, t, schema.Evidence{Doubt: why})
}

// withOwnIDs gives the columns that a scan has found the ids that the table's columns of those names have.
func (t *Table) withOwnIDs(listed *shape.Table) *shape.Table {
	if listed == nil {
		return nil
	}
	if len(listed.Columns) == 0 { // it cannot be read, but its columns keep their ids
		kept := t.Shape.Clone()
		kept.Unfit = listed.Unfit
		return kept
	}
	return listed.WithIDsOf(t.Shape, func(index int) string { return listed.Columns[index].Name })
}

// takeDetails takes from a scan what does not show in the columns: links, the default character set, the name of the key.
func (tr *Tracker) takeDetails(h change.Handler, t *Table, found *shape.Table) error {
	was := t.Shape
	t.disputed = false
	if slices.EqualFunc(was.Links, found.Links, change.Link.Equal) && was.Charset == found.Charset && was.KeyIndex == found.KeyIndex {
		return nil
	}
	t.Shape = was.Clone()
	t.Shape.Links = found.Links
	t.Shape.Charset = found.Charset
	t.Shape.KeyIndex = found.KeyIndex
	if err := tr.define(h, t, schema.Evidence{}); err != nil {
		return err
	}
	t.cascadeNewLinks(h, was.Links)
	return nil
}
