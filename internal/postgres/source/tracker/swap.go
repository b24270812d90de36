package tracker

import (
	"slices"

	"instep/internal/change"
	"instep/internal/postgres/announce"
)

// openSwap is the replacement of a table by its shadow, between the two messages that announce it.
// The statements in between would drop the table and define another, so only their result is kept.
type openSwap struct {
	announced *announce.Swap
	// successor is the shadow's last description, if there has been one. The rest is of the message that had it.
	successor    *announce.Description
	snapshot     announce.Snapshot
	triggerState string
}

// swapMessage takes the message that begins a swap, or the one that ends it.
func (tr *Tracker) swapMessage(h change.Handler, m *announce.Message) error {
	whole := tr.swap != nil && tr.swap.announced.Successor == m.Swapped
	err := tr.endSwap(h, m.XID, whole)
	if m.Swapping != nil {
		tr.swap = &openSwap{announced: m.Swapping}
	}
	return err
}

// holdForSwap takes out of a message what concerns the table and its successor.
func (tr *Tracker) holdForSwap(m *announce.Message) {
	sw := tr.swap
	retired, successor := sw.announced.Retired, sw.announced.Successor
	for _, d := range m.Tables {
		if d.OID == successor {
			sw.successor = d
			sw.snapshot = announce.ParseSnapshot(m.Snapshot)
			sw.triggerState = m.TriggerState
		}
	}
	m.Tables = slices.DeleteFunc(m.Tables, func(d *announce.Description) bool { return d.OID == successor || d.OID == retired })
	m.Dropped = slices.DeleteFunc(m.Dropped, func(oid uint32) bool {
		return tr.owners[oid] != nil && tr.owners[oid].Description.OID == retired
	})
}

// endSwap defines the successor, if a swap is open. It is another table unless the swap is whole, as announced.
func (tr *Tracker) endSwap(h change.Handler, xid uint64, whole bool) error {
	sw := tr.swap
	if sw == nil {
		return nil
	}
	tr.swap = nil
	retired := sw.announced.Retired
	tr.config.Lineage[retired] = sw.announced.Succession
	tr.announced[retired] = xid
	if sw.successor == nil {
		return tr.drop(h, retired)
	}
	from := provenance{triggerState: sw.triggerState, xid: xid}
	if old := tr.tables[retired]; whole && old != nil {
		tr.forget(retired)
		tr.remember(old.movedTo(sw.successor))
		from.notice = &sw.announced.Notice
	} else if err := tr.drop(h, retired); err != nil {
		return err
	}
	return tr.defineAnnounced(h, sw.successor, sw.snapshot, from)
}

// movedTo returns the table in its successor's files and publication entries. A swap changes those,
// and keeps the rows and the publications' settings.
func (t *Table) movedTo(successor *announce.Description) *Table {
	moved := *t
	d := &moved.Description
	d.OID = successor.OID
	d.Leaves = successor.Leaves
	d.Publications = slices.Clone(d.Publications)
	for i, m := range d.Publications {
		if at := slices.IndexFunc(successor.Publications, func(now announce.Membership) bool { return now.Name == m.Name }); at >= 0 {
			d.Publications[i].Entry = successor.Publications[at].Entry
			d.Publications[i].Filter = successor.Publications[at].Filter
		}
	}
	return &moved
}
