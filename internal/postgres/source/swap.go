package source

import (
	"maps"
	"slices"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/schema"
)

// Notice is what apply says of a shadow's values.
type Notice struct {
	// Converted, if set, says why they may not be the casts of the table's.
	Converted string `json:"converted,omitempty"`
	// Fill has the added columns that have one value in every row, by name. Nil is NULL.
	Fill map[string]*string `json:"fill,omitempty"`
}

// swap is the replacement of a table by its shadow, between the two messages that announce it. The
// statements in between would drop the table and define another, so only their result is kept.
type swap struct {
	succession
	Retired uint32 `json:"retired"`
	Notice  Notice `json:"notice"`

	heir *description
	news news // that which described the heir
}

// absorb takes out of a message what concerns the table and its heir.
func (ds *definitions) absorb(n *news) {
	sw := ds.swap
	if sw == nil {
		return
	}
	n.Dropped = slices.DeleteFunc(n.Dropped, func(oid uint32) bool { return ds.owners[oid] != nil && ds.owners[oid].OID == sw.Retired })
	n.Tables = slices.DeleteFunc(n.Tables, func(d *description) bool {
		if d.OID == sw.Heir {
			sw.heir, sw.news = d, news{XID: n.XID, Snapshot: n.Snapshot, Watch: n.Watch}
		}
		return d.OID == sw.Heir || d.OID == sw.Retired
	})
}

// endSwap defines the heir. It is another table unless the swap is whole, as announced.
func (ds *definitions) endSwap(h change.Handler, xid uint64, whole bool) error {
	sw := ds.swap
	if sw == nil {
		return nil
	}
	ds.swap = nil
	ds.lineage[sw.Retired] = sw.succession
	ds.announced[sw.Retired] = xid
	old, by := ds.tables[sw.Retired], sight{watch: sw.news.Watch, xid: xid}
	if !whole || old == nil || sw.heir == nil {
		if err := ds.drop(h, sw.Retired); err != nil || sw.heir == nil {
			return err
		}
		return ds.announce(h, sw.heir, parseVisibility(sw.news.Snapshot), by)
	}
	// The swap has kept the rows and the publications' settings, in other files and entries.
	moved := *old
	moved.OID = sw.Heir
	moved.Leaves = sw.heir.Leaves
	moved.Publications = slices.Clone(old.Publications)
	for i, m := range moved.Publications {
		if at := slices.IndexFunc(sw.heir.Publications, func(now membership) bool { return now.Name == m.Name }); at >= 0 {
			moved.Publications[i].Entry, moved.Publications[i].Filter = sw.heir.Publications[at].Entry, sw.heir.Publications[at].Filter
		}
	}
	ds.forget(old.OID)
	ds.remember(&moved)
	by.notice = &sw.Notice
	return ds.announce(h, sw.heir, parseVisibility(sw.news.Snapshot), by)
}

// Evidence is what the notice says of the change to a table that has these columns now.
func (n *Notice) Evidence(t *schema.Table) schema.Evidence {
	e := schema.Evidence{Doubt: n.Converted, SameFormulas: true, Fill: map[schema.ColumnID]schema.Value{}}
	for _, c := range t.Columns {
		if text, constant := n.Fill[c.Name]; constant {
			addFill(e.Fill, c.ID, c.Type, text)
		}
	}
	return e
}

// addFill leaves a value that cannot be encoded to a load, which names it.
func addFill(fill map[schema.ColumnID]schema.Value, id schema.ColumnID, t schema.Type, text *string) {
	if text == nil {
		fill[id] = nil
	} else if value, err := new(postgres.Parser).Parse(&t, append([]byte{}, *text...)); err == nil {
		fill[id] = value
	}
}

// adoptLineage takes a survey's, and keeps the swaps that have overtaken it.
func (ds *definitions) adoptLineage(c *catalog) {
	maps.DeleteFunc(ds.lineage, func(_ uint32, s succession) bool { return c.snapshot.Sees(s.XID) })
	maps.Copy(ds.lineage, c.lineage)
}
