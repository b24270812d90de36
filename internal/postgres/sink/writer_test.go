package sink_test

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"instep/internal/change"
	"instep/internal/postgres/sink"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// writer drives a sink with one table of a source that is not Postgres.
type writer struct {
	db    *database
	sink  *sink.Sink
	live  *contract.Generation
	shown *contract.Generation
	order uint64
}

func newWriter(d *database) *writer {
	s, err := sink.Open(d.t.Context(), sink.Config{Address: d.address, Owner: "shop/reporting", Home: "shop"})
	must(d.t, err)
	d.t.Cleanup(s.Close)
	_, _, err = s.Claim(d.t.Context())
	must(d.t, err)
	return &writer{db: d, sink: s}
}

var (
	idColumn   = schema.Column{ID: 1, Name: "id", Type: schema.Type{Kind: schema.Int, Size: 32}, NotNull: true}
	textType   = schema.Type{Kind: schema.Text}
	textColumn = schema.Column{ID: 2, Name: "a", Type: textType}
	printed    = schema.Type{Kind: schema.Printed}
	tableNamed = schema.Name{Schema: "shop", Table: "t"}
)

func generationOf(id string, columns ...schema.Column) *contract.Generation {
	return &contract.Generation{ID: id, Table: &schema.Table{ID: "t", Name: tableNamed, Key: []schema.ColumnID{1}, Columns: columns}}
}

func number(n uint32) schema.Value { return binary.LittleEndian.AppendUint32(nil, n) }

func (w *writer) write(op change.Op, values ...schema.Value) error {
	b := change.NewBatch(w.live.Table)
	w.order++
	b.Add(op, change.Version{Order: w.order}, time.Time{}, values)
	return w.sink.Write(w.db.t.Context(), w.live, b)
}

func (w *writer) commit() {
	w.db.t.Helper()
	faults, err := w.sink.Prepare(w.db.t.Context(), change.Position{}, []contract.TableAtCommit{{ID: "t", Shown: w.shown, Live: w.live, Current: true}})
	must(w.db.t, errors.Join(err, faults["t"]))
	must(w.db.t, w.sink.Commit(w.db.t.Context(), contract.Records{"kept": "yes"}))
	w.shown = w.live
}

func TestColumnsChangePlaces(t *testing.T) {
	t.Parallel()
	w := newWriter(newDatabase(t))
	a := schema.Column{ID: 2, Name: "a", Type: textType, NotNull: true}
	b := schema.Column{ID: 3, Name: "b", Type: textType}
	c := schema.Column{ID: 4, Name: "c", Type: textType}
	w.live = generationOf("1_1", idColumn, a, b)
	must(t, w.sink.Create(t.Context(), w.live))
	must(t, w.write(change.Load, number(1), []byte("a"), []byte("b")))
	w.commit()
	w.db.sql(`CREATE INDEX by_a ON t (a, b); ALTER TABLE t ADD CONSTRAINT once UNIQUE (b); CREATE VIEW v AS SELECT a FROM t GROUP BY id;
		CREATE TABLE mine (id int REFERENCES t); INSERT INTO mine VALUES (1); GRANT SELECT (a) ON t TO PUBLIC`)
	before := w.db.sql(attachments)

	next := generationOf("1_1", c, b, idColumn, a)
	must(t, w.sink.Evolve(t.Context(), w.live, next, map[schema.ColumnID]schema.Value{4: []byte("fill")}))
	w.live = next
	must(t, w.write(change.Insert, nil, []byte("b2"), number(2), []byte("a2")))
	w.commit()
	w.db.expect("TABLE t ORDER BY id", "fill b 1 a; NULL b2 2 a2")
	w.db.expect(definition("t"), "c text f f; b text f f; id integer t t; a text t f")
	w.db.expect(attachments, before)
}

func TestNearestTypes(t *testing.T) {
	t.Parallel()
	w := newWriter(newDatabase(t))
	w.live = generationOf("1_1", idColumn,
		schema.Column{ID: 2, Name: "tiny", Type: schema.Type{Kind: schema.Int, Size: 8}},
		schema.Column{ID: 3, Name: "lasts", Type: printed, Native: "time(3)"},
		schema.Column{ID: 4, Name: "doc", Type: printed, Native: "json"},
		schema.Column{ID: 5, Name: "body", Type: schema.Type{Kind: schema.Text, Size: 65535}, Native: "text"})
	must(t, w.sink.Create(t.Context(), w.live))
	row := []schema.Value{number(1), {0x80}, []byte("-838:59:58.500"), []byte(`{"a": 1e100}`), []byte("x")}
	must(t, w.write(change.Load, row...))
	w.commit()
	w.db.expect(definition("t"), "id integer t t; tiny smallint f f; lasts interval f f; doc json f f; body text f f")
	w.db.expect("TABLE t", `1 -128 -838:59:58.5 {"a": 1e100} x`)
	var got []string
	must(t, w.sink.Scan(t.Context(), w.live, nil, func(values []schema.Value, _ uint64) error {
		for _, v := range values {
			got = append(got, string(v))
		}
		return nil
	}))
	if !slices.EqualFunc(got, row, func(a string, b schema.Value) bool { return a == string(b) }) {
		t.Fatalf("Scan gives %q, want %q", got, row)
	}

	row[4] = []byte("a\x00b")
	expectFault(t, w.write(change.Update, row...), "column body holds text with a NUL")
	long := schema.Column{ID: 2, Name: strings.Repeat("n", 64), Type: textType}
	expectFault(t, w.sink.Create(t.Context(), generationOf("1_2", idColumn, long)), "longer than the 63 bytes")
	reserved := schema.Column{ID: 2, Name: "xmin", Type: textType}
	expectFault(t, w.sink.Create(t.Context(), generationOf("1_3", idColumn, reserved)), "list shop.t.xmin in exclude_columns")
}

func TestQuietTableKeepsNoTemporaryTable(t *testing.T) {
	t.Parallel()
	w := newWriter(newDatabase(t))
	w.live = generationOf("1_1", idColumn)
	must(t, w.sink.Create(t.Context(), w.live))
	w.commit()
	for id := range uint32(2) {
		must(t, w.write(change.Insert, number(id)))
		w.commit()
		for _, left := range []string{"1", "0"} {
			must(t, w.sink.Sweep(t.Context(), nil, nil))
			w.db.expect("SELECT count(*) FROM pg_class WHERE relpersistence = 't' AND relkind = 'r'", left)
		}
	}
	w.db.expect("TABLE t ORDER BY id", "0; 1")
}

func expectFault(t *testing.T, err error, words string) {
	t.Helper()
	if _, fault := errors.AsType[contract.Fault](err); !fault || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want a fault with %q", err, words)
	}
}

// A sink that still read the batch would panic at its Reset.
func TestBrokenCopyLetsGoOfItsBatch(t *testing.T) {
	t.Parallel()
	w := newWriter(newDatabase(t))
	w.live = generationOf("1_1", idColumn, textColumn)
	must(t, w.sink.Create(t.Context(), w.live))
	w.db.sql(`CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NEW; END'`)
	hidden := w.db.sql(`SELECT attrelid::regclass FROM pg_attribute JOIN pg_class c ON c.oid = attrelid WHERE attname = 'a' AND relkind = 'r'`)
	w.db.sql("CREATE TRIGGER hang_up BEFORE INSERT ON " + hidden + " FOR EACH ROW EXECUTE FUNCTION hang_up(); ALTER TABLE " + hidden + " ENABLE ALWAYS TRIGGER hang_up")
	b := change.NewBatch(w.live.Table)
	for range 40 {
		for i := range uint32(50_000) {
			b.Add(change.Load, change.Version{}, time.Time{}, []schema.Value{number(i), []byte("a")})
		}
		if w.sink.Write(t.Context(), w.live, b) == nil {
			t.Fatal("a COPY whose session was ended has succeeded")
		}
		b.Reset()
	}
}
