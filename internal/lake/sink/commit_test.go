package sink_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// feeder drives a sink as a run would. Its tables have columns of text, and a row is a letter in each.
type feeder struct {
	*testing.T
	contract.Transactional
	lake folder
}

func newFeeder(t *testing.T) *feeder {
	f := &feeder{T: t, lake: folder(t.TempDir())}
	f.restart()
	return f
}

func (f *feeder) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *feeder) restart() {
	opened, err := f.lake.Open(f.Context())
	f.must(err)
	f.Transactional = opened.(contract.Transactional)
	f.Cleanup(f.Close)
	_, _, err = f.Claim(f.Context())
	f.must(err)
}

// generation has its first column as its key.
func generation(id string, source schema.TableID, name string, columns ...string) *contract.Generation {
	table := &schema.Table{ID: source, Name: schema.Name{Schema: "s", Table: name}, Key: []schema.ColumnID{1}}
	for _, column := range columns {
		table.LastID++
		table.Columns = append(table.Columns, schema.Column{ID: table.LastID, Name: column, Type: schema.Type{Kind: schema.Text}})
	}
	return &contract.Generation{ID: id, Table: table}
}

func (f *feeder) write(g *contract.Generation, op change.Op, letters string) {
	f.Helper()
	b := change.NewBatch(g.Table)
	for _, letter := range []byte(letters) {
		b.Add(op, change.Version{}, time.Time{}, slices.Repeat([]schema.Value{{letter}}, len(g.Table.Columns)))
	}
	f.must(f.Write(f.Context(), g, b))
}

func (f *feeder) load(g *contract.Generation, letters string) {
	f.Helper()
	f.must(f.Create(f.Context(), g))
	f.write(g, change.Load, letters)
}

func current(g *contract.Generation) contract.TableAtCommit {
	return contract.TableAtCommit{ID: g.Table.ID, Live: g, Current: true}
}

func (f *feeder) commit(tables ...contract.TableAtCommit) {
	f.Helper()
	faults, err := f.Prepare(f.Context(), change.Position{}, tables)
	for _, fault := range faults {
		f.must(fault)
	}
	f.must(err)
	f.must(f.Commit(f.Context(), nil))
}

// expect has PyIceberg read a table.
func (f *feeder) expect(g *contract.Generation, want string) {
	f.Helper()
	view, err := f.lake.Read(f.Context(), g.Table.Name)
	f.must(err)
	var letters []byte
	for _, row := range view.Rows {
		letters = append(letters, row.Values[0]...)
	}
	slices.Sort(letters)
	if string(letters) != want {
		f.Fatalf("%s has %q, want %q", g.Table.Name, letters, want)
	}
}

func TestStaleTableShowsNoPartOfATransaction(t *testing.T) {
	f, g := newFeeder(t), generation("1_1", "1", "t", "v")
	f.load(g, "ab")
	f.commit(current(g))
	f.write(g, change.Delete, "ab") // and then comes a row that cannot be read
	f.commit(contract.TableAtCommit{ID: "1", Shown: g})
	f.expect(g, "ab")
}

// A table is renamed, and its successor shows its rows, just as its own reload ends.
func TestDraftThatCannotJoinItsTable(t *testing.T) {
	f := newFeeder(t)
	old := generation("1_1", "1", "t", "v")
	reloaded := generation("1_2", "1", "renamed", "v")
	f.load(old, "a")
	f.commit(current(old))
	f.load(reloaded, "b")
	f.commit(contract.TableAtCommit{ID: "1", Shown: old, Live: reloaded})
	f.write(reloaded, change.Load, "c")
	tables := []contract.TableAtCommit{current(reloaded), {ID: "2", Shown: old}}
	f.commit(tables...)
	f.restart()
	f.write(reloaded, change.Insert, "d")
	f.commit(tables...)
	f.expect(old, "a")
	f.expect(reloaded, "bcd")
}

func TestExcludedColumnIsPurgedAfterASwap(t *testing.T) {
	f := newFeeder(t)
	old := generation("1_1", "1", "t", "v", "secret")
	successor := generation("1_2", "2", "t", "v")
	f.load(old, "a")
	f.commit(current(old))
	masked := generation("1_1", "1", "t", "v")
	masked.Excluded = []schema.ColumnID{2}
	f.load(successor, "b")
	f.commit(contract.TableAtCommit{ID: "2", Shown: masked, Live: successor})
	f.commit(current(successor))
	all := []*contract.Generation{successor}
	f.must(f.Sweep(t.Context(), all, all))
	f.expect(successor, "b")
	paths, err := filepath.Glob(filepath.Join(string(f.lake), "*/*/*/*.parquet"))
	f.must(err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		f.must(err)
		if strings.Contains(string(data), "secret") {
			t.Errorf("%s has the column", path)
		}
	}
}
