package journal

import (
	"encoding/json"
	"reflect"
	"testing"
)

// storedRebuild has every key that a rebuild's state can have. Package mysql answers for those of its tables.
const storedRebuild = `{"before": {}, "after": {}, "sources": [], "new_keys": ["k"], "counter": "5", "in_place": true,
	"settings": {"sql_mode": "ANSI", "time_zone": "UTC", "utc": true, "foreign_key_checks": true, "log_bin": true, "mariadb": true},
	"token": "0a1b2c3d", "started": 9, "shadow": {"schema": "s", "name": "new"}, "private": "p", "old": {"schema": "s", "name": "old"},
	"keep_old": true, "renamed": [{"name": "c", "temporary": "c_1"}], "second": true, "log": {"schema": "s", "name": "keys"},
	"hooked": ["other"], "built": true, "armed": true, "swapped": true}`

func TestStoredRebuildsKeepTheirKeys(t *testing.T) {
	stored := []byte(`{"advance": {"done": 2, "digest": "d", "changes": true, "alters": true},
		"rebuild": ` + storedRebuild + `, "others": [` + storedRebuild + `]}`)
	state, err := DecodeInFlight(stored)
	if err != nil {
		t.Fatal(err)
	}
	again := RebuildsInFlight(state.Advance, state.Group()).Encode()
	if got, want := withoutTables(t, again), withoutTables(t, stored); !reflect.DeepEqual(got, want) {
		t.Errorf("stored as\n%v\nwant\n%v", got, want)
	}
}

func withoutTables(t *testing.T, data []byte) any {
	t.Helper()
	var state struct {
		Advance, Rebuild map[string]any
		Others           []map[string]any
	}
	if err := json.Unmarshal(data, &state); err != nil {
		t.Fatal(err)
	}
	for _, rebuild := range append(state.Others, state.Rebuild) {
		delete(rebuild, "before")
		delete(rebuild, "after")
	}
	return state
}

func TestDamagedStateIsRefused(t *testing.T) {
	for _, stored := range []string{
		`{`,
		`{}`,
		`{"rebuild": {"before": {}}}`,
		`{"rebuild": {"before": {}, "after": {}, "sources": ["a"]}}`,
		`{"rebuild": ` + storedRebuild + `, "others": [null]}`,
	} {
		if _, err := DecodeInFlight([]byte(stored)); err == nil {
			t.Errorf("%s is accepted", stored)
		}
	}
}
