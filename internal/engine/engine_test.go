package engine

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"instep/internal/engine/driver"
	"instep/internal/lake/sink"
	"instep/internal/migrate"
	"instep/internal/replicate/typing"
	"instep/internal/schema"
)

// read returns a pipeline with one copy. No test here connects to its servers.
func read(t *testing.T, engines Registry, source, copyKeys string) *Pipeline {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.WriteFile("p.yaml", []byte("name: n\nsource: "+source+"\ncopies:\n  c: {"+copyKeys+"}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	p, err := Resolver{Registry: engines}.Pipeline("p.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestBuiltinIsWellFormed(t *testing.T) {
	for _, list := range []string{Builtin.DatabaseSchemes(), Builtin.SourceSchemes(), Builtin.SinkSchemes()} {
		schemes := regexp.MustCompile(`[^ ]+://`).FindAllString(list, -1)
		slices.Sort(schemes)
		if len(slices.Compact(slices.Clone(schemes))) != len(schemes) || list != strings.ToLower(list) {
			t.Errorf("a scheme is repeated, or not in lower case: %s", list)
		}
	}
	for _, s := range Builtin.Sinks {
		if s.Name == "" || len(s.Schemes) == 0 || s.Configure == nil {
			t.Errorf("a sink lacks its name, its schemes or Configure: %+v", s)
		}
		for _, option := range s.Options {
			if key := option.Name(); key != strings.ToLower(key) {
				t.Errorf("%s has the key %s, which is not in lower case", s.Name, key)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	const pg = "postgres://h/d"
	for _, c := range []struct{ source, keys, want string }{
		{"oracle://h", "url: 'file://l'", "p.yaml:2: oracle:// sources are not supported; this instep copies from " + Builtin.SourceSchemes()},
		{"mysql://h\npublications: p", "url: 'file://l'", "p.yaml:2: a mysql:// source has no publications"},
		{"mysql://h/d?timeout=no", "url: 'file://l'", "p.yaml:2: an option in the URL is invalid"},
		{pg, "url: 'oracle://h'", "p.yaml:4: oracle:// copies are not supported; this instep copies to " + Builtin.SinkSchemes()},
		{pg, "url: 'file://l', mode: log", "p.yaml:4: mode: log is not supported in a lake; use mode: mirror, or keep the log in ClickHouse"},
		{pg, "url: 'file://l', null_arrays: empty", "p.yaml:4: null_arrays is not supported in a lake, and is only for ClickHouse"},
		{pg, "url: 'postgres://g', partition_by: {a.b: c}", "p.yaml:4: partition_by is not supported in a postgres:// copy"},
		{pg, "url: 'clickhouse://g', commit_every: 1s", "p.yaml:4: commit_every is not supported in ClickHouse, and is only for a lake"},
		{pg, "url: 'clickhouse://'", "p.yaml:4: the URL is not clickhouse://"},
		{pg, "url: 'file://l', catalog: 'mysql://g'", "p.yaml:4: the catalog is not postgres://"},
	} {
		if _, err := read(t, Builtin, c.source, c.keys).Copies(nil, 1); !strings.HasPrefix(fmt.Sprint(err), c.want) {
			t.Errorf("got  %v\nwant %s", err, c.want)
		}
	}
	for source, want := range map[string]string{
		"mysql://h\nsubscribers: postgres://g":                     "subscribers are for a postgres:// source",
		pg + "\nsubscribers: ['postgresql://g', 'clickhouse://f']": "subscriber 2 is clickhouse://, and must be postgres://",
	} {
		if _, err := read(t, Builtin, source, "url: 'file://l'").Database(); !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("got  %v\nwant %s", err, want)
		}
	}
}

func TestTypingOfEachRoute(t *testing.T) {
	const pg, my = "postgresql://h/d", "mysql://h/d"
	for _, c := range []struct {
		source, keys string
		want         typing.Rules
	}{
		{pg, "url: 'postgres://g'", typing.Rules{Verbatim: true}},
		{my, "url: 'postgresql://g'", typing.Rules{RefusesZeroDates: true}},
		{my, "url: 'postgres://g', zero_dates: as_null", typing.Rules{}},
		{pg, "url: 'clickhouse://g'", typing.Rules{Digits: schema.MaxDecimalDigits, RefusesNullArrays: true}},
		{my, "url: 'clickhouse://g', null_arrays: empty", typing.Rules{Digits: schema.MaxDecimalDigits, RefusesZeroDates: true}},
		{pg, "url: 'file://l', null_arrays: stop, partition_by: {}", sink.Typing},
	} {
		copies, err := read(t, Builtin, c.source, c.keys).Copies(nil, 1)
		if err != nil {
			t.Fatal(err)
		}
		if got := copies[0].Typing; got != c.want {
			t.Errorf("%s to %s: got %+v, want %+v", c.source, c.keys, got, c.want)
		}
	}
}

func TestLakeSettings(t *testing.T) {
	p := read(t, Builtin, "postgres://h/d", "url: 'file://l', retention: 2d, commit_every: 5s")
	_, got, err := p.LakeCopy(p.Lakes()[0])
	if err != nil || got.Owner != "n/c" || got.Retention != 48*time.Hour || got.CommitEvery != 5*time.Second {
		t.Errorf("got %+v, %v", got, err)
	}
}

// The core finds a sink's optional methods by its type, so nothing may come between the two.
func TestTheCoreGetsTheSinkItself(t *testing.T) {
	opened := new(sink.Sink)
	var spec driver.SinkSpec
	engines := Registry{Sources: Builtin.Sources, Sinks: []driver.Sink{{
		Schemes: []string{"new"},
		Configure: func(s driver.SinkSpec) (driver.OpenSink, error) {
			spec = s
			return func(context.Context) (driver.SinkConn, error) { return opened, nil }, nil
		},
	}}}
	copies, err := read(t, engines, "mysql://h/shop", "url: 'new://g'").Copies(nil, 1)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := copies[0].Sink(t.Context()); err != nil || got != opened {
		t.Errorf("got %T, %v", got, err)
	}
	if spec.Home != "shop" || spec.Owner() != "n/c" {
		t.Errorf("the sink is told %+v", spec)
	}
}

func TestPredict(t *testing.T) {
	name := schema.Name{Schema: "public", Table: "t"}
	table := &schema.Table{Name: name}
	var (
		created = migrate.Change{Table: name, After: table}
		opaque  = migrate.Change{}
		refused = migrate.Change{Table: name, Before: table, After: table, Problem: "it has no key"}
		unseen  = migrate.Change{Table: name}
	)
	steps := func(changes ...migrate.Change) []migrate.Step {
		return []migrate.Step{{Origin: "f:1", Changes: changes}}
	}
	p := read(t, Builtin, "postgres://h/d", "url: 'postgres://g'")
	for _, c := range []struct {
		steps []migrate.Step
		want  Effect
	}{
		{steps(), EffectNothing},
		{steps(created), EffectMetadata},
		{steps(created, opaque), EffectUnknown},
		{steps(unseen, created), EffectUnknown},
		{steps(created, refused), EffectStops},
		{steps(refused, created), EffectMetadata},
	} {
		if got := p.Predict(c.steps); got[0].Effect != c.want {
			t.Errorf("got %+v, want %s", got, c.want)
		}
	}
	if got := read(t, Builtin, "mysql://h/d", "url: 'postgres://g'").Predict(steps(created)); got != nil {
		t.Errorf("MySQL gives %+v", got)
	}
}
