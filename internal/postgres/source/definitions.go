package source

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"instep/internal/change"
	"instep/internal/replicate"
	"instep/internal/schema"
)

// known is a table as the stream has it. It is stored as the note of its definition.
type known struct {
	description
	// Watch is that of watch.sql when it was described.
	Watch string `json:"watch,omitempty"`
	// XID is the last transaction that was seen to change it.
	XID uint64 `json:"xid,omitempty"`
	// Unsure says that changes to it may have been missed since.
	Unsure bool `json:"unsure,omitempty"`

	id      schema.TableID
	table   *schema.Table
	problem string
	note    []byte
}

// definitions are the wanted tables at the stream's position.
type definitions struct {
	source *Source
	in     installation
	tables map[uint32]*known
	// owners gives the table of each relation that has rows, and of each table.
	owners map[uint32]*known
	// announced gives the last transaction that announced each table, since the last survey.
	announced map[uint32]uint64
	// rewrites are the relations rewritten by the statement that is about to be announced, and
	// whether each was only cast.
	rewrites map[uint32]bool
	// lineage may be ahead of the stream.
	lineage lineage
	swap    *swap
}

func newDefinitions(s *Source, in installation, l lineage, stored []change.Definition, afterGap bool) (*definitions, error) {
	ds := &definitions{source: s, in: in, lineage: l, tables: map[uint32]*known{}, owners: map[uint32]*known{}, announced: map[uint32]uint64{}, rewrites: map[uint32]bool{}}
	for _, d := range stored {
		k := &known{id: d.Table.ID, table: d.Table, problem: d.Problem, note: d.Note}
		if err := json.Unmarshal(d.Note, k); err != nil {
			return nil, replicate.Fatalf("its record of %s is damaged: %w", d.Table.Name, err)
		}
		if afterGap {
			k.Unsure, k.XID = true, 0
		}
		ds.remember(k)
	}
	return ds, nil
}

// watched reports whether the triggers' messages can be read.
func (ds *definitions) watched() bool { return ds.in.usable }

func (ds *definitions) remember(k *known) {
	ds.forget(k.OID)
	ds.tables[k.OID], ds.owners[k.OID] = k, k
	for _, l := range k.Leaves {
		ds.owners[l.OID] = k
	}
}

func (ds *definitions) forget(oid uint32) {
	k := ds.tables[oid]
	if k == nil {
		return
	}
	delete(ds.tables, oid)
	for _, l := range append(slices.Clone(k.Leaves), leaf{OID: oid}) {
		if ds.owners[l.OID] == k {
			delete(ds.owners, l.OID)
		}
	}
}

func (ds *definitions) drop(h change.Handler, oid uint32) error {
	k := ds.tables[oid]
	if k == nil {
		return nil
	}
	ds.forget(oid)
	return h.Drop(k.id)
}

// doubt has a table described anew and reloaded.
func (ds *definitions) doubt(h change.Handler, k *known, why string) {
	h.Doubt(k.id, why)
	ds.source.nudge()
}

// news is a message from the event triggers.
type news struct {
	XID       uint64         `json:"xid,string"`
	Rewritten uint32         `json:"rewritten"`
	CastOnly  bool           `json:"cast_only"`
	Snapshot  string         `json:"snapshot"`
	Watch     string         `json:"watch"`
	Tables    []*description `json:"tables"`
	Dropped   []uint32       `json:"dropped"`
	Swapping  *swap          `json:"swapping"`
	Swapped   uint32         `json:"swapped"`
}

// authentic decodes a message if the triggers wrote it in this transaction.
func (ds *definitions) authentic(content []byte, xid uint64) (n news, ok bool) {
	if !ds.watched() || len(content) < sha256.Size {
		return n, false
	}
	signature, payload := content[:sha256.Size], content[sha256.Size:]
	inner := sha256.Sum256(slices.Concat(ds.in.secret, payload))
	outer := sha256.Sum256(slices.Concat(ds.in.secret, inner[:]))
	return n, hmac.Equal(signature, outer[:]) && json.Unmarshal(payload, &n) == nil && n.XID == xid
}

func (ds *definitions) message(h change.Handler, content []byte, xid uint64) error {
	n, ok := ds.authentic(content, xid)
	switch {
	case !ok:
		ds.source.nudge()
		return nil
	case n.Rewritten != 0:
		ds.rewrites[n.Rewritten] = n.CastOnly
		return nil
	case n.Swapping != nil || n.Swapped != 0:
		err := ds.endSwap(h, xid, ds.swap != nil && ds.swap.Heir == n.Swapped)
		ds.swap = n.Swapping
		return err
	}
	ds.absorb(&n)
	for _, oid := range n.Dropped {
		ds.announced[oid] = xid
		if err := ds.drop(h, oid); err != nil {
			return err
		}
	}
	for _, oid := range n.Dropped {
		if k := ds.owners[oid]; k != nil {
			d := k.description
			d.Leaves = slices.DeleteFunc(slices.Clone(d.Leaves), func(l leaf) bool { return l.OID == oid })
			ds.announced[d.OID] = xid
			if err := ds.define(h, &d, sight{watch: k.Watch, xid: xid}); err != nil {
				return err
			}
		}
	}
	snapshot := parseVisibility(n.Snapshot)
	for _, d := range n.Tables {
		if err := ds.announce(h, d, snapshot, sight{watch: n.Watch, xid: xid}); err != nil {
			return err
		}
	}
	return nil
}

// announce takes a description that the triggers have made in a snapshot.
func (ds *definitions) announce(h change.Handler, d *description, snapshot visibility, by sight) error {
	d.narrow(ds.source.publications())
	ds.lineage.identify(d, snapshot)
	ds.announced[d.OID] = by.xid
	for _, l := range d.Leaves { // a survey from before an ATTACH has it as a table of its own
		ds.announced[l.OID] = by.xid
	}
	// A transaction that began before the last change describes the table without that change.
	if k := ds.tables[d.OID]; k != nil && k.XID != 0 && k.XID != by.xid && !snapshot.Sees(k.XID) {
		k.Unsure = true
		ds.doubt(h, k, "two transactions changed it at once")
		return nil
	}
	return ds.define(h, d, by)
}

// surveyed applies a survey at its marker. It reports whether that has covered every table.
func (ds *definitions) surveyed(h change.Handler, c *catalog, refusals map[uint32]string) (whole bool, err error) {
	whole = true
	ds.adoptLineage(c)
	overtaken := func(oid uint32) bool {
		xid, ok := ds.announced[oid]
		ok = ok && !c.snapshot.Sees(xid)
		if ok && ds.tables[oid] != nil && ds.tables[oid].Unsure {
			whole = false
		}
		return ok
	}
	present := map[uint32]bool{}
	for _, d := range c.tables {
		present[d.OID] = true
	}
	for oid := range ds.tables {
		if !present[oid] && !overtaken(oid) {
			if err := ds.drop(h, oid); err != nil {
				return false, err
			}
		}
	}
	for _, d := range c.tables {
		if !overtaken(d.OID) {
			if err := ds.define(h, d, sight{watch: c.watch, refusal: refusals[d.OID]}); err != nil {
				return false, err
			}
		}
	}
	maps.DeleteFunc(ds.announced, func(_ uint32, xid uint64) bool { return c.snapshot.Sees(xid) })
	return whole, nil
}

// sight is how a description was come by.
type sight struct {
	watch string
	// xid is the transaction that announced it, or 0 for a survey.
	xid uint64
	// refusal says why the table could not be added to our publication.
	refusal string
	// notice is set if it has just replaced the table that is known.
	notice *Notice
}

// makeWay drops a table that has lost its name to another unseen, as in a gap, and any that is at
// odds with the other's lineage, as after a rebuild that went unannounced.
func (ds *definitions) makeWay(h change.Handler, d *description, by sight) error {
	for oid, other := range ds.tables {
		if same := oid == d.OID; same != (other.id == d.tableID()) || !same && by.xid != 0 && other.name() == d.name() {
			if err := ds.drop(h, oid); err != nil {
				return err
			}
			ds.source.nudge()
		}
	}
	return nil
}

func (ds *definitions) define(h change.Handler, d *description, by sight) error {
	s, old := ds.source, ds.tables[d.OID]
	for _, l := range d.Leaves {
		if l.OID != d.OID { // it may have been a table of its own
			if err := ds.drop(h, l.OID); err != nil {
				return err
			}
		}
	}
	if !s.wants(d.name()) || old == nil && !d.published() && !s.ownPublication() {
		return ds.drop(h, d.OID)
	}
	if old == nil || old.name() != d.name() || old.id != d.tableID() {
		if err := ds.makeWay(h, d, by); err != nil {
			return err
		}
		old = ds.tables[d.OID]
	}
	if !ds.watched() {
		by.watch = ""
	}
	k := &known{description: *d, Watch: by.watch, id: d.tableID(), table: s.table(d), problem: cmp.Or(s.problem(d), by.refusal)}
	evidence := schema.Evidence{}
	if old != nil {
		evidence, k.XID = ds.evidence(old, k, by), old.XID
		if evidence.Doubt == "" && slices.ContainsFunc(old.Leaves, func(l leaf) bool { return ds.owners[l.OID] != old }) {
			evidence.Doubt = "a partition's rows were taken for another table's"
		}
	}
	if by.xid != 0 && (old == nil || evidence.Doubt != "" || !old.table.Equal(k.table) || len(old.Leaves) != len(k.Leaves)) {
		k.XID = by.xid
	}
	k.Columns, k.Leaves = slices.Clone(k.Columns), slices.Clone(k.Leaves)
	for i := range k.Columns {
		k.Columns[i].Missing = nil // it may be a value of an excluded column
	}
	for i, l := range k.Leaves {
		k.Leaves[i].Empty = false
		delete(ds.rewrites, l.OID)
	}
	var err error
	k.note, err = json.Marshal(k)
	if err != nil {
		return fmt.Errorf("cannot record %s: %w", d.name(), err)
	}
	pending := k.problem == "" && !d.published()
	if by.xid != 0 && (pending || evidence.Doubt != "") {
		s.nudge()
	}
	if old != nil && evidence.Doubt == "" && old.problem == k.problem && bytes.Equal(old.note, k.note) {
		return nil
	}
	ds.remember(k)
	var parts []schema.TableID
	for _, l := range k.Leaves {
		if k.Partitioned {
			parts = append(parts, tableID(l.OID))
		}
	}
	return h.Define(change.Definition{Table: k.table, Parts: parts, Problem: k.problem, Pending: pending, Note: k.note}, evidence)
}
