package announce

import (
	"context"
	_ "embed"
	"encoding/json"
	"strconv"
	"strings"

	"instep/internal/schema"
)

// Lineage has the tables that apply has replaced by shadows, by their oids. A table keeps the id of
// its first ancestor, and its columns keep theirs, so that a copy sees one table throughout.
type Lineage map[uint32]Succession

// Succession is a table's replacement. swap.sql stores it as the comment of a domain.
type Succession struct {
	Successor uint32 `json:"heir"`
	XID       uint64 `json:"xid,string"`
	// DroppedColumns are the numbers of the table's dropped columns. Its successor numbers its own without those gaps.
	DroppedColumns []schema.ColumnID `json:"holes"`
}

// lineageSQL leaves out what a dump has brought from another database, where the oids were others.
//
//go:embed sql/lineage.sql
var lineageSQL string

// revivedPrefix begins the id of a table that was kept, and has been brought back into use beside its successor.
const revivedPrefix = "r"

// ReadLineage reads the successions that the database has recorded.
func ReadLineage(ctx context.Context, q Querier) (Lineage, error) {
	var text []byte
	if err := q.QueryRow(ctx, lineageSQL).Scan(&text); err != nil {
		return nil, err
	}
	var l Lineage
	err := json.Unmarshal(text, &l)
	return l, err
}

// OID returns the relation that has a table's rows now.
func (l Lineage) OID(id schema.TableID) uint32 {
	digits, revived := strings.CutPrefix(string(id), revivedPrefix)
	first, _ := strconv.ParseUint(digits, 10, 32) // 0 is no relation's
	oid := uint32(first)
	for range l { // no chain is longer, unless it is a loop
		next, retired := l[oid]
		if !retired || revived {
			break
		}
		oid = next.Successor
	}
	return oid
}

// Identify gives a description the ids of its first ancestor. It was made in a snapshot, and by a transaction
// if that is not 0. The swap's own transaction describes a table only before it retires it.
func (l Lineage) Identify(d *Description, snapshot Snapshot, xid uint64) {
	if next, retired := l[d.OID]; retired && snapshot.Sees(next.XID) && next.XID != xid {
		d.Revived = true
		return
	}
	oid := d.OID
	for range l { // no chain is longer, unless it is a loop
		predecessor, found := l.predecessor(oid)
		if !found {
			return
		}
		d.Origin = predecessor
		d.renumberAround(l[predecessor].DroppedColumns)
		oid = predecessor
	}
}

func (l Lineage) predecessor(oid uint32) (predecessor uint32, found bool) {
	for retired, s := range l {
		if s.Successor == oid {
			return retired, true
		}
	}
	return 0, false
}

// renumberAround numbers the columns as they would be with these dropped ones among them.
func (d *Description) renumberAround(dropped []schema.ColumnID) {
	shift := func(id *schema.ColumnID) {
		for _, gap := range dropped {
			if gap <= *id {
				*id++
			}
		}
	}
	for i := range d.Columns {
		shift(&d.Columns[i].ID)
	}
	for i := range d.Key {
		shift(&d.Key[i])
	}
	for _, m := range d.Publications {
		for i := range m.Columns {
			shift(&m.Columns[i])
		}
	}
	d.LastColumn += schema.ColumnID(len(dropped))
}
