package upsert

import (
	"testing"
	"time"

	"instep/internal/blob"
	"instep/internal/change"
	"instep/internal/lake/content"
	"instep/internal/lake/evolution"
	"instep/internal/lake/keyindex"
	"instep/internal/lake/warehouse"
	"instep/internal/schema"
)

func TestRowNumbersDoNotRunOut(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	store := &warehouse.Warehouse{Store: blob.NewFolder(t.TempDir())}
	files := &content.Set{}
	reader := content.Reader{Warehouse: store}
	w := NewWriter(files, reader, content.NewWriter(store, &warehouse.Namer{Folder: "app/t"}, files))
	defer w.Close()
	id := evolution.Column{ID: 1, Name: "id", Type: schema.Type{Kind: schema.Text}, Field: 1}
	s := &evolution.Schema{Version: 1, Columns: []evolution.Column{id}, Key: []schema.ColumnID{1}}
	b := change.NewBatch(s.Table())
	for _, key := range []byte("123") {
		b.Add(change.Update, change.Version{}, time.Time{}, []schema.Value{{key}})
	}

	for round := range 6 {
		w.rows.next += keyindex.MostRows / 4
		must(w.Upsert(t.Context(), s, b, Select(b, change.Update)))
		must(w.Resolve(t.Context(), s))
		var live []byte
		must(reader.ScanLive(t.Context(), files.Data, s.Columns, func(row []schema.Value, _ uint64) error {
			live = append(live, row[0]...)
			return nil
		}))
		if string(live) != "123" {
			t.Fatalf("after round %d the table has the keys %s", round, live)
		}
	}
}
