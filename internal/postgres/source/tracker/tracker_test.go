package tracker

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"testing"

	"instep/internal/change"
	"instep/internal/postgres/announce"
	"instep/internal/schema"
)

// indifferent takes the events that a tracker sends.
type indifferent struct{ change.Handler }

func (indifferent) Define(change.Definition, schema.Evidence) error { return nil }
func (indifferent) Drop(schema.TableID) error                       { return nil }

// A catalog scan can read the catalog before an ATTACH commits, and reach the stream after it.
func TestOvertakenScanLeavesAPartitionToItsParent(t *testing.T) {
	const parent, attached, xid = 20000, 20001, 100
	tr, err := New(Config{
		Reader: &announce.Reader{OwnPublication: true}, Installation: announce.Installation{Usable: true}, Lineage: announce.Lineage{},
		Wants: func(schema.Name) bool { return true }, RequestScan: func() {},
	}, nil, false)
	if err != nil {
		t.Fatal(err)
	}
	payload, err := json.Marshal(announce.Message{XID: xid, Snapshot: "100:101:", Tables: []*announce.Description{
		{OID: parent, Schema: "public", Name: "p", Partitioned: true, Leaves: []announce.Leaf{{OID: attached}}},
	}})
	if err != nil {
		t.Fatal(err)
	}
	inner := sha256.Sum256(payload)
	signature := sha256.Sum256(inner[:])
	if err := tr.Message(indifferent{}, slices.Concat(signature[:], payload), xid); err != nil {
		t.Fatal(err)
	}
	before := &announce.Catalog{Snapshot: announce.ParseSnapshot("100:100:"), Tables: []*announce.Description{
		{OID: parent, Schema: "public", Name: "p", Partitioned: true},
		{OID: attached, Schema: "public", Name: "t", Leaves: []announce.Leaf{{OID: attached}}},
	}}
	if _, err := tr.ApplyScan(indifferent{}, before, nil); err != nil {
		t.Fatal(err)
	}
	if owner := tr.Owner(attached); owner == nil || owner.Description.OID != parent {
		t.Errorf("the partition's rows go to %+v, and not to its parent", owner)
	}
}
