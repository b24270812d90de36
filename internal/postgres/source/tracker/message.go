package tracker

import (
	"slices"

	"instep/internal/change"
	"instep/internal/postgres/announce"
)

// Message takes the content of a WAL message with announce.MessagePrefix, in a transaction.
// One that is not authentic only causes a catalog scan.
func (tr *Tracker) Message(h change.Handler, content []byte, xid uint64) error {
	m, authentic := tr.config.Installation.Verify(content, xid)
	switch {
	case !authentic:
		tr.config.RequestScan()
		return nil
	case m.Rewritten != 0:
		tr.rewrites[m.Rewritten] = m.CastOnly
		return nil
	case m.Swapping != nil || m.Swapped != 0:
		return tr.swapMessage(h, &m)
	}
	if tr.swap != nil {
		tr.holdForSwap(&m)
	}
	if err := tr.dropRelations(h, m.Dropped, xid); err != nil {
		return err
	}
	snapshot := announce.ParseSnapshot(m.Snapshot)
	for _, d := range m.Tables {
		if err := tr.defineAnnounced(h, d, snapshot, provenance{triggerState: m.TriggerState, xid: xid}); err != nil {
			return err
		}
	}
	return nil
}

// dropRelations drops those that are tables, and then takes the others out of the tables whose partitions they were.
func (tr *Tracker) dropRelations(h change.Handler, oids []uint32, xid uint64) error {
	for _, oid := range oids {
		tr.announced[oid] = xid
		if err := tr.drop(h, oid); err != nil {
			return err
		}
	}
	for _, oid := range oids {
		parent := tr.owners[oid]
		if parent == nil {
			continue
		}
		d := parent.Description
		d.Leaves = slices.DeleteFunc(slices.Clone(d.Leaves), func(l announce.Leaf) bool { return l.OID == oid })
		tr.announced[d.OID] = xid
		if err := tr.define(h, &d, provenance{triggerState: parent.TriggerState, xid: xid}); err != nil {
			return err
		}
	}
	return nil
}

// defineAnnounced takes a description that the triggers have made in a snapshot.
func (tr *Tracker) defineAnnounced(h change.Handler, d *announce.Description, snapshot announce.Snapshot, from provenance) error {
	tr.config.Reader.Narrow(d)
	tr.config.Lineage.Identify(d, snapshot, from.xid)
	tr.announced[d.OID] = from.xid
	for _, l := range d.Leaves { // a scan from before an ATTACH has it as a table of its own
		tr.announced[l.OID] = from.xid
	}
	// A transaction that began before the last change describes the table without that change.
	if t := tr.tables[d.OID]; t != nil && t.xid != 0 && t.xid != from.xid && !snapshot.Sees(t.xid) {
		t.Unsure = true
		tr.Doubt(h, t, "two transactions changed it at once")
		return nil
	}
	return tr.define(h, d, from)
}
