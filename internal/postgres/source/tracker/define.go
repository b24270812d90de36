package tracker

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"instep/internal/change"
	"instep/internal/postgres/announce"
	"instep/internal/schema"
)

// provenance is where a description came from.
type provenance struct {
	triggerState string
	// xid is the transaction that announced it, or 0 for a catalog scan.
	xid uint64
	// refusal says why the table could not be added to our publication.
	refusal string
	// notice is set if it has just replaced the table that is known.
	notice *announce.Notice
}

func (p provenance) announced() bool { return p.xid != 0 }

// define makes a description the table's present one, and tells the handler if that changes anything.
func (tr *Tracker) define(h change.Handler, d *announce.Description, from provenance) error {
	old := tr.tables[d.OID]
	if err := tr.dropAttached(h, d); err != nil {
		return err
	}
	if !tr.config.Wants(d.FullName()) || old == nil && !tr.config.Reader.Covers(d) {
		return tr.drop(h, d.OID)
	}
	if old == nil || old.Description.FullName() != d.FullName() || old.ID != d.ID() {
		if err := tr.dropConflicting(h, d, from); err != nil {
			return err
		}
		old = tr.tables[d.OID]
	}
	next, evidence := tr.nextVersion(old, d, from)
	for _, l := range d.Leaves {
		delete(tr.rewrites, l.OID)
	}
	if err := next.encodeNote(); err != nil {
		return err
	}
	pending := next.Problem == "" && !d.Published()
	if from.announced() && (pending || evidence.Doubt != "") {
		tr.config.RequestScan()
	}
	if old != nil && evidence.Doubt == "" && old.Problem == next.Problem && bytes.Equal(old.note, next.note) {
		return nil
	}
	tr.remember(next)
	definition := change.Definition{Table: next.Logical, Parts: partitions(d), Problem: next.Problem, Pending: pending, Note: next.note}
	return h.Define(definition, evidence)
}

// dropAttached drops the partitions of a table that were tables of their own.
func (tr *Tracker) dropAttached(h change.Handler, d *announce.Description) error {
	for _, l := range d.Leaves {
		if l.OID == d.OID {
			continue
		}
		if err := tr.drop(h, l.OID); err != nil {
			return err
		}
	}
	return nil
}

// dropConflicting drops a table that has lost its name to this one unseen, as in a gap, and any that
// is at odds with this one's lineage, as after a rebuild that went unannounced.
func (tr *Tracker) dropConflicting(h change.Handler, d *announce.Description, from provenance) error {
	for oid, other := range tr.tables {
		sameRelation := oid == d.OID
		sameID := other.ID == d.ID()
		lostName := !sameRelation && from.announced() && other.Description.FullName() == d.FullName()
		if sameRelation == sameID && !lostName {
			continue
		}
		if err := tr.drop(h, oid); err != nil {
			return err
		}
		tr.config.RequestScan()
	}
	return nil
}

// nextVersion returns the table that a description gives, and what is known of the step from the old one, which may be nil.
func (tr *Tracker) nextVersion(old *Table, d *announce.Description, from provenance) (*Table, schema.Evidence) {
	if !tr.config.Installation.Usable {
		from.triggerState = ""
	}
	problem := tr.config.Reader.Problem(d)
	next := &Table{
		ID: d.ID(), Description: *d, Logical: tr.config.Reader.Table(d),
		Problem: cmp.Or(problem, from.refusal), TriggerState: from.triggerState,
	}
	if old == nil {
		next.xid = from.xid
		return next, schema.Evidence{}
	}
	evidence := step{old: old, next: next, from: from, rewrites: tr.rewrites}.evidence()
	takenByAnother := func(l announce.Leaf) bool { return tr.owners[l.OID] != old }
	if evidence.Doubt == "" && slices.ContainsFunc(old.Description.Leaves, takenByAnother) {
		evidence.Doubt = "a partition's rows were taken for another table's"
	}
	next.xid = old.xid
	if from.announced() && (evidence.Doubt != "" || !old.Logical.Equal(next.Logical) || len(old.Description.Leaves) != len(d.Leaves)) {
		next.xid = from.xid
	}
	return next, evidence
}

// encodeNote first takes out of the description what held only at the moment of its announcement.
func (t *Table) encodeNote() (err error) {
	d := &t.Description
	d.Columns = slices.Clone(d.Columns)
	for i := range d.Columns {
		d.Columns[i].Missing = nil // it may be a value of an excluded column
	}
	d.Leaves = slices.Clone(d.Leaves)
	for i := range d.Leaves {
		d.Leaves[i].Empty = false
	}
	t.note, err = json.Marshal(note{Description: *d, TriggerState: t.TriggerState, XID: t.xid, Unsure: t.Unsure})
	if err != nil {
		return fmt.Errorf("cannot record %s: %w", d.FullName(), err)
	}
	return nil
}

func partitions(d *announce.Description) []schema.TableID {
	if !d.Partitioned {
		return nil
	}
	var ids []schema.TableID
	for _, l := range d.Leaves {
		ids = append(ids, announce.TableID(l.OID))
	}
	return ids
}
