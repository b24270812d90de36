package state

import (
	"testing"

	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/schema"
)

const (
	fuzzedTable = `{"id":"7","name":{"schema":"public","table":"t"},"columns":[{"id":1,"name":"id","type":{"kind":"int","size":32},"not_null":true},` +
		`{"id":3,"name":"v","type":{"kind":"decimal","size":6,"scale":2,"array":true}}],"key":[1],"last_id":3}`
	fuzzedRecord = `{"source":{"table":` + fuzzedTable + `,"note":{}},"excluded":{"3":"public.t.v"},"copied":` + fuzzedTable + `,"phase":"loading",` +
		`"live":{"table":` + fuzzedTable + `},"load":{"cursor":"c","rows":1}}`
)

// FuzzState damages a copy's records. They are refused, or else they can be used and stored again.
func FuzzState(f *testing.F) {
	f.Add(`{"format":1,"position":{"order":34114984,"text":"0/2088DA8","time":"2025-12-25T17:35:21.198005Z","note":{"timeline":1}}}`, fuzzedRecord)
	f.Fuzz(func(t *testing.T, point, record string) {
		s, err := Decode(contract.Records{CheckpointKey: point, tablePrefix + "7": record})
		if err != nil {
			if !contract.Is[contract.Fatal](err) {
				t.Fatalf("a run would try again for ever after: %v", err)
			}
			return
		}
		stored := s.Tables[0]
		stored.WhyStale()
		copied, _ := mask.Apply(stored.Source.Table, stored.Excluded, stored.Text)
		schema.Mean(stored.Copied, copied, schema.Evidence{})
		for _, g := range []*contract.Generation{stored.Live, stored.Shown} {
			if g != nil {
				for _, id := range g.Table.Key {
					if g.Table.Index(id) < 0 {
						t.Fatal("a key without its column passes")
					}
				}
			}
		}
		again, err := Decode(contract.Records{CheckpointKey: Encode(&s.Checkpoint), tablePrefix + "7": Encode(stored)})
		if err != nil || Encode(again.Tables[0]) != Encode(stored) || Encode(&again.Checkpoint) != Encode(&s.Checkpoint) {
			t.Fatalf("it does not survive being stored: %v", err)
		}
	})
}
