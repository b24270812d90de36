package tracker

import (
	"maps"

	"instep/internal/change"
	"instep/internal/postgres/announce"
)

// ApplyScan takes a catalog scan at its marker. Refusals say why tables could not be added to the
// copy's publication. The scan is not whole if it had to leave an unsure table as it was.
func (tr *Tracker) ApplyScan(h change.Handler, c *announce.Catalog, refusals map[uint32]string) (whole bool, err error) {
	// The swaps that have overtaken the scan stay.
	maps.DeleteFunc(tr.config.Lineage, func(_ uint32, s announce.Succession) bool { return c.Snapshot.Sees(s.XID) })
	maps.Copy(tr.config.Lineage, c.Lineage)

	present := map[uint32]bool{}
	for _, d := range c.Tables {
		present[d.OID] = true
	}
	whole = true
	for oid := range tr.tables {
		if present[oid] {
			continue
		}
		if tr.changedSince(c, oid) {
			whole = whole && !tr.unsure(oid)
			continue
		}
		if err := tr.drop(h, oid); err != nil {
			return false, err
		}
	}
	for _, d := range c.Tables {
		if tr.changedSince(c, d.OID) {
			whole = whole && !tr.unsure(d.OID)
			continue
		}
		if err := tr.define(h, d, provenance{triggerState: c.TriggerState, refusal: refusals[d.OID]}); err != nil {
			return false, err
		}
	}
	maps.DeleteFunc(tr.announced, func(_ uint32, xid uint64) bool { return c.Snapshot.Sees(xid) })
	return whole, nil
}

// changedSince reports whether the stream has brought a later word of a table than the scan has.
func (tr *Tracker) changedSince(c *announce.Catalog, oid uint32) bool {
	xid, announced := tr.announced[oid]
	return announced && !c.Snapshot.Sees(xid)
}

func (tr *Tracker) unsure(oid uint32) bool { return tr.tables[oid] != nil && tr.tables[oid].Unsure }
