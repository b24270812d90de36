package lake_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"instep/internal/change"
	"instep/internal/lake"
	"instep/internal/lake/catalog"
	"instep/internal/lake/evolution"
	"instep/internal/testdb"
)

func TestCheapChangesWriteNoData(t *testing.T) {
	s := newSubject(t, "add id=int", "add a=varchar(3) not null", "add b=text", "add n=decimal(5,2)", "add f=real", "add l=smallint[]", "key id")
	s.append("1\ta\tb\t-1.50\t0.5\t[1]")
	first, data := s.table().Current(), s.files("*.parquet")
	for _, step := range []struct{ changes, want string }{
		{"add c=int", "1\ta\tb\t-1.50\t0.5\t[1]\t" + null},
		{"rename a=x; rename b=a; rename x=b", "1\ta\tb\t-1.50\t0.5\t[1]\t" + null},
		{"drop a; drop c", "1\ta\t-1.50\t0.5\t[1]"},
		{"add a=text", "1\ta\t-1.50\t0.5\t[1]\t" + null},
		{"type id=bigint; type b=text; type n=decimal(30,2); type f=double; type l=bigint[]", "1\ta\t-1.50\t0.5\t[1]\t" + null},
		{"nullable b; not-null n; rename id=key", "1\ta\t-1.50\t0.5\t[1]\t" + null},
	} {
		s.evolve(strings.Split(step.changes, "; ")...)
		s.expect(step.want)
		s.same("the lake's data", s.files("*.parquet"), data)
	}
	s.same("the column that was a", s.query("SELECT b FROM %s"), []string{"a"})
	s.same("the first version", s.scan(s.table(), first), []string{"1\ta\tb\t-1.50\t0.5\t[1]"})
}

func TestWidenedKeyStillFindsItsRows(t *testing.T) {
	s := newSubject(t, "add id=int", "add v=text", "add n=decimal(5,2)", "key id")
	s.append("-1\told\t-1.00", "2\told\t2.00", "3\told\t3.00")
	s.evolve("type id=bigint", "type n=decimal(30,2)")
	s.append("-1\tnew\t1.00", "5000000000\tnew\t5000000000.00")
	s.delete("2")
	want := []string{"-1\tnew\t1.00", "3\told\t3.00", "5000000000\tnew\t5000000000.00"}
	for range 2 {
		s.expect(want...)
		for _, filter := range []string{"id >= 3", "n >= 2.99"} {
			s.same("ClickHouse's "+filter, s.query("SELECT * FROM %s WHERE "+filter), want[1:])
			s.same("PyIceberg's "+filter, s.python(testdb.IcebergScan{Filter: filter}), want[1:])
		}
		s.compact()
	}
}

func TestDefaultsAreExactForEveryReader(t *testing.T) {
	s := newSubject(t, "add id=int")
	s.append("1")
	before := len(s.table().Snapshots())
	s.evolve("add n=decimal(9,2) not null", "default n=12.30", "add big=bigint", "default big=9007199254740993", "add day=date", "default day=1970-01-03")
	if made := len(s.table().Snapshots()) - before; made != 1 {
		t.Fatalf("the rewrite took %d snapshots", made)
	}
	s.append("2\t0")
	s.expect("1\t12.30\t9007199254740993\t1970-01-03", "2\t0.00\t"+null+"\t"+null)
	s.same("PyIceberg", s.python(testdb.IcebergScan{Filter: "id = 1"}), []string{"1\t12.30\t9007199254740993\t2"})
}

func TestNothingIsRequiredInStorage(t *testing.T) {
	s := newSubject(t, "add id=int", "add l=text[] not null", "key id")
	s.append("1\t[null]")
	metadata, err := os.ReadFile(strings.TrimPrefix(s.table().Location, "file://"))
	s.must(err)
	if text := string(metadata); strings.Contains(text, `required":true`) || !strings.Contains(text, `"element-required":false`) {
		t.Fatal(text)
	}
	levels, err := clickHouse.Query(t.Context(), "SELECT columns.max_definition_level FROM file('"+s.dir+"/**/*.parquet', ParquetMetadata)")
	s.must(err)
	s.same("the definition levels", []string{levels, s.table().Schema().String()}, []string{"[1,3]\n", "id int not null, l text[] not null, key (id)"})
}

func TestIncompatibleChangesLeaveNothing(t *testing.T) {
	s := newSubject(t, "add id=int", "add v=text", "add n=int", "key id")
	s.append("1\t7\t40000", "2\t07", "3\t7")
	before := s.files("*")
	for changes, want := range map[string]string{
		"type n=smallint":                `"40000" does not fit smallint`,
		"type v=date":                    "column v",
		"not-null n":                     "column n would be not null",
		"add x=int not null":             "needs a default",
		"add x=int; default x=y":         "not a number",
		"default n=1":                    "not being added",
		"key v":                          "would not be unique",
		"drop id":                        "key would be dropped",
		"nullable id":                    "part of the key",
		"rename v=n":                     "has a column n already",
		"drop x":                         "no column x",
		"key ; drop id; drop v; drop n":  "from 1 to",
		"type v=int; key v; drop id":     "would not be unique",
		"add x=int; default x=1; key x ": "no column x ",
	} {
		if _, err := s.tryEvolve(1, strings.Split(changes, "; ")...); !is[evolution.Incompatible](err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %s", changes, err, want)
		}
	}
	plan, err := s.tryEvolve(1, "type n=int")
	s.must(err)
	if plan.Schema.Version != 1 {
		t.Errorf("an equal schema became version %d", plan.Schema.Version)
	}
	s.same("the lake", s.files("*"), before)
}

func TestOneOfRacingEvolutionsWins(t *testing.T) {
	s := newSubject(t, "add id=int")
	s.append("1")
	racers := make([]*subject, 4)
	for i := range racers {
		racers[i] = &subject{t, s.dir, s.open(lake.Open)}
	}
	want := "1"
	for version := 1; version <= 10; version++ {
		errs, winners := make([]error, len(racers)), 0
		var group sync.WaitGroup
		for i, r := range racers {
			column := fmt.Sprintf("c%d_%d", version, i)
			group.Go(func() {
				_, errs[i] = r.tryEvolve(version, "add "+column+"=int", fmt.Sprintf("default %s=%d", column, i))
			})
		}
		group.Wait()
		for i, err := range errs {
			if mismatch, ok := errors.AsType[lake.Mismatch](err); err == nil {
				winners, want = winners+1, fmt.Sprint(want, "\t", i)
			} else if !ok || mismatch.Current.Version != version+1 {
				t.Fatalf("a loser at version %d got: %v", version, err)
			}
		}
		if winners != 1 {
			t.Fatalf("%d won at version %d", winners, version)
		}
	}
	s.expect(want)
	text, err := clickHouse.Query(t.Context(), "SELECT * FROM icebergLocal('"+strings.TrimPrefix(s.table().Folder(), "file://")+"/')")
	s.must(err)
	s.same("a reader who has only the folder", []string{text}, []string{want + "\n"})
}

func TestRacingAppendsAllCount(t *testing.T) {
	s := newSubject(t, "add id=int", "add v=text", "key id")
	want := []string{"0\tshared"}
	var group sync.WaitGroup
	for i := range 4 {
		racer, rows := &subject{t, s.dir, s.open(lake.Open)}, []string{}
		for n := range 5 {
			rows = append(rows, fmt.Sprintf("%d%d\town", i+1, n))
		}
		want = append(want, rows...)
		group.Go(func() {
			for _, row := range rows {
				if err := racer.tryAppend(row, "0\tshared"); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	s.expect(want...)
}

func TestStaleWriterCommitsNothing(t *testing.T) {
	s := newSubject(t, "add id=int")
	s.append("1")
	rows := s.writer()
	retention := s.writer()
	evolution := s.writer()
	s.evolve("add secret=text", "default secret=old")
	s.evolve("drop secret") // the columns are again those that the three know
	location := s.table().Location

	s.apply(rows, change.Insert, "2")
	retention.SetRetention(0)
	wider := s.table().Schemas[1].Table()
	_, err := evolution.Evolve(t.Context(), wider, nil)
	s.must(err)
	for _, w := range []*lake.Writer{rows, retention, evolution} {
		if err := s.commit(w); !errors.Is(err, catalog.ErrConflict) || s.table().Location != location {
			t.Fatalf("a stale commit gave: %v", err)
		}
	}
	if _, err := s.tryEvolve(1, "add secret=text"); !is[lake.Mismatch](err) {
		t.Fatalf("version 1 was taken for the present one: %v", err)
	}
	s.evolve("add secret=text")
	s.expect("1\t" + null)
}
