package source

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"testing"

	"instep/internal/change"
	"instep/internal/schema"
)

// indifferent takes the events that definitions send.
type indifferent struct{ change.Handler }

func (indifferent) Define(change.Definition, schema.Evidence) error { return nil }
func (indifferent) Drop(schema.TableID) error                       { return nil }

// A survey can read the catalog before an ATTACH commits, and reach the stream after it.
func TestOvertakenSurveyLeavesAPartitionToItsParent(t *testing.T) {
	const parent, attached, xid = 20000, 20001, 100
	ds, err := newDefinitions(&Source{}, installation{usable: true}, lineage{}, nil, false)
	if err != nil {
		t.Fatal(err)
	}
	payload, err := json.Marshal(news{XID: xid, Snapshot: "100:101:", Tables: []*description{
		{OID: parent, Schema: "public", Name: "p", Partitioned: true, Leaves: []leaf{{OID: attached}}},
	}})
	if err != nil {
		t.Fatal(err)
	}
	inner := sha256.Sum256(payload)
	signature := sha256.Sum256(inner[:])
	if err := ds.message(indifferent{}, slices.Concat(signature[:], payload), xid); err != nil {
		t.Fatal(err)
	}
	before := &catalog{snapshot: visibility{next: xid}, tables: []*description{
		{OID: parent, Schema: "public", Name: "p", Partitioned: true},
		{OID: attached, Schema: "public", Name: "t", Leaves: []leaf{{OID: attached}}},
	}}
	if _, err := ds.surveyed(indifferent{}, before, nil); err != nil {
		t.Fatal(err)
	}
	if owner := ds.owners[attached]; owner == nil || owner.OID != parent {
		t.Errorf("the partition's rows go to %+v, and not to its parent", owner)
	}
}
