package source

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"instep/internal/change"
	"instep/internal/mysql/shape"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// These are as format 1 stores them. Never regenerate them: every release must read them.
const (
	placeFormat1 = `{"format":1,"server":"5e1c0a52-0000-4000-8000-000000000001","file":"binlog.000007","offset":1234,"born":1700000000,` +
		`"gtids":"5e1c0a52-0000-4000-8000-000000000001:1-9","named":true,"seeking":true,"prepared":{"X'78',X'',1":` +
		`{"server":"5e1c0a52-0000-4000-8000-000000000001","from":{"file":"binlog.000006","offset":99},"tables":[{"schema":"shop","table":"t"}],"statements":true}}}`
	noteFormat1 = `{"format":1,"shape":{"columns":[{"id":1,"name":"id","base":"int","not_null":true,"auto_increment":true},` +
		`{"id":4,"name":"name","base":"varchar","size":9,"charset":"latin1"},{"id":3,"name":"n","base":"decimal","size":6,"scale":2,"unsigned":true},` +
		`{"id":5,"name":"e","base":"enum","charset":"utf8mb4","labels":["x","y"]}],"last_id":6,"key":[1],"key_index":"PRIMARY","charset":"utf8mb4","engine":"innodb"}}`
	swapFormat1 = "/* instep swap eyJmb3JtYXQiOjEsImRlZmluaXRpb24iOiJRMUpGUVZSRklGUkJRa3hGSUhRZ0tHQnBaR0FnWW1sbmFXNTBJRTVQVkNCT1ZVeE1MQ0JnZEdsMGJHVmdJSFpoY21Ob1lYSW9NakFwSUVOSVFWSkJRMVJGVWlCVFJWUWdiR0YwYVc0eElFUkZSa0ZWVEZRZ1RsVk1UQ3dnWUdGMFlDQmtZWFJsZEdsdFpTQkVSVVpCVlV4VUlFTlZVbEpGVGxSZlZFbE5SVk5VUVUxUUxDQlFVa2xOUVZKWklFdEZXU0FvWUdsa1lDa3BJRVZPUjBsT1JUMUpibTV2UkVJZ1JFVkdRVlZNVkNCRFNFRlNVMFZVUFhWMFpqaHRZalE9Iiwic291cmNlcyI6WyJpZCIsIm5hbWUiLCIiXSwic3RhcnRlZCI6MTcwMDAwMDAwMDAwMDAwMCwidGltZV96b25lIjoiKzAyOjAwIn0 */"
)

func TestPositionOfFormat1(t *testing.T) {
	at, err := decodeBookmark(change.Position{Note: []byte(placeFormat1)})
	if again, _ := json.Marshal(at); err != nil || string(again) != placeFormat1 {
		t.Errorf("it reads as %s, with the error %v", again, err)
	}
}

func TestTableAndSwapOfFormat1(t *testing.T) {
	m := newMirror(t, servers["mysql"], "formats",
		"CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, name varchar(9) CHARSET latin1, n decimal(6, 2) unsigned, e enum('x', 'y'))")
	m.must(m.follow(contract.Resume{}))
	m.catchUp()
	position := m.stream.Position()
	var stored struct{ Shape *shape.Table }
	m.must(json.Unmarshal([]byte(noteFormat1), &stored))
	m.definition, m.stale = change.Definition{Table: stored.Shape.Logical("T", schema.Name{Schema: "formats", Table: "t"}), Note: []byte(noteFormat1)}, ""
	resume := contract.Resume{Position: &position, Tables: []change.Definition{m.definition}}

	m.exec("INSERT INTO t VALUES (1, 'é', 1.5, 'y')")
	m.must(m.follow(resume))
	m.catchUp()
	m.compare("resuming")
	if m.rows["1"][4] != "é" || m.rows["1"][3] != "1.5" {
		t.Errorf("its columns have other ids: %v", m.rows)
	}
	m.exec("CREATE TABLE shadow (id bigint PRIMARY KEY, title varchar(20) CHARSET latin1, at datetime DEFAULT CURRENT_TIMESTAMP); " +
		"INSERT INTO shadow VALUES (1, 'é', '2023-11-15 00:13:20'); RENAME TABLE " + swapFormat1 + " t TO old, shadow TO t")
	m.catchUp()
	m.compare("the swap")

	newer := func(note []byte) []byte { return []byte(strings.Replace(string(note), `"format":1`, `"format":2`, 1)) }
	for _, stored := range []*json.RawMessage{&resume.Tables[0].Note, &position.Note} {
		*stored = newer(*stored)
		if fatal, ok := errors.AsType[contract.Fatal](m.follow(resume)); !ok || !strings.Contains(fatal.Error(), "format 2") {
			t.Errorf("%s is not refused by name", *stored)
		}
		resume.Tables = nil
	}
}
