// Package tracker keeps the definitions of a copy's tables as of the stream's position. It runs no SQL.
//
// Descriptions reach it in two ways, both in the order of the WAL: in the event triggers' messages,
// and in catalog scans, each of which takes effect at its marker. These rules hold:
//
//   - A description never replaces a later one. A scan leaves alone each table that was announced by a
//     transaction which its snapshot did not see. A message from a transaction that did not see the
//     table's last change makes the table unsure, until a scan describes it.
//   - Rows are kept through a change only on evidence that their values are the same. See evidence.go.
//   - Between the two messages of a swap, nothing is said of the table or its successor. See swap.go.
package tracker

import (
	"encoding/json"
	"slices"

	"instep/internal/change"
	"instep/internal/postgres/announce"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// Table is a table as the stream has it. A change to its definition makes a new Table.
type Table struct {
	ID          schema.TableID
	Description announce.Description
	// Logical is what the copy has been told of it, and Problem why its rows cannot be followed.
	Logical *schema.Table
	Problem string
	// TriggerState is that of the event triggers when it was described. It is "" if they were not of use.
	TriggerState string
	// Unsure says that changes to it may have been missed since.
	Unsure bool

	// xid is the last transaction that was seen to change it.
	xid  uint64
	note []byte
}

// note is a Table as a copy stores it, with its definition.
type note struct {
	announce.Description        // flattened in JSON
	TriggerState         string `json:"watch,omitempty"`
	XID                  uint64 `json:"xid,omitempty"`
	Unsure               bool   `json:"unsure,omitempty"`
}

// Config is what a Tracker needs of its source.
type Config struct {
	Reader       *announce.Reader
	Installation announce.Installation
	// Lineage is the database's present one, which the Tracker takes over. It may be ahead of the stream.
	Lineage announce.Lineage
	Wants   func(schema.Name) bool
	// RequestScan asks for a catalog scan soon. It must not block.
	RequestScan func()
}

// Tracker has the wanted tables. It belongs to the stream's goroutine.
type Tracker struct {
	config Config
	tables map[uint32]*Table
	// owners gives the table of each relation that has rows, and of each table.
	owners map[uint32]*Table
	// announced gives the last transaction that announced each table, since the last scan.
	announced map[uint32]uint64
	// rewrites are the relations rewritten by the statement that is about to be announced, and
	// whether each was only cast.
	rewrites map[uint32]bool
	swap     *openSwap
}

// New takes up the definitions that a copy has stored. After a gap in the stream, all are unsure.
func New(config Config, stored []change.Definition, afterGap bool) (*Tracker, error) {
	tr := &Tracker{
		config: config, tables: map[uint32]*Table{}, owners: map[uint32]*Table{},
		announced: map[uint32]uint64{}, rewrites: map[uint32]bool{},
	}
	for _, d := range stored {
		var n note
		if err := json.Unmarshal(d.Note, &n); err != nil {
			return nil, contract.Fatalf("its record of %s is damaged: %w", d.Table.Name, err)
		}
		if afterGap {
			n.Unsure = true
			n.XID = 0
		}
		tr.remember(&Table{
			ID: d.Table.ID, Description: n.Description, Logical: d.Table, Problem: d.Problem,
			TriggerState: n.TriggerState, Unsure: n.Unsure, xid: n.XID, note: d.Note,
		})
	}
	return tr, nil
}

// Owner returns the wanted table that a relation is, or is a partition of, or else nil.
func (tr *Tracker) Owner(relation uint32) *Table { return tr.owners[relation] }

// Doubt has a table described anew and loaded again.
func (tr *Tracker) Doubt(h change.Handler, t *Table, why string) {
	h.Doubt(t.ID, why)
	tr.config.RequestScan()
}

// Truncate tells of the tables that have lost all or some of their rows with these relations.
func (tr *Tracker) Truncate(h change.Handler, relations []uint32) error {
	truncated := map[*Table][]uint32{}
	for _, oid := range relations {
		if t := tr.owners[oid]; t != nil {
			truncated[t] = append(truncated[t], oid)
		}
	}
	for t, oids := range truncated {
		d := &t.Description
		inPart := oids[0] != d.OID && len(oids) < len(d.Leaves)
		if inPart || t.Unsure || d.Partitioned && t.TriggerState == "" {
			h.Doubt(t.ID, "a partition was truncated")
			continue
		}
		if err := h.Truncate(t.ID); err != nil {
			return err
		}
	}
	return nil
}

// EndTransaction must come before each commit.
func (tr *Tracker) EndTransaction(h change.Handler, xid uint64) error {
	if err := tr.endSwap(h, xid, false); err != nil {
		return err
	}
	clear(tr.rewrites)
	return nil
}

func (tr *Tracker) remember(t *Table) {
	oid := t.Description.OID
	tr.forget(oid)
	tr.tables[oid] = t
	tr.owners[oid] = t
	for _, l := range t.Description.Leaves {
		tr.owners[l.OID] = t
	}
}

func (tr *Tracker) forget(oid uint32) {
	t := tr.tables[oid]
	if t == nil {
		return
	}
	delete(tr.tables, oid)
	for _, l := range append(slices.Clone(t.Description.Leaves), announce.Leaf{OID: oid}) {
		if tr.owners[l.OID] == t {
			delete(tr.owners, l.OID)
		}
	}
}

func (tr *Tracker) drop(h change.Handler, oid uint32) error {
	t := tr.tables[oid]
	if t == nil {
		return nil
	}
	tr.forget(oid)
	return h.Drop(t.ID)
}
