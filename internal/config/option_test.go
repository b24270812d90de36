package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

func fileWith(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestSinkOptions(t *testing.T) {
	var (
		topic     = TextOption("topic")
		brokers   = ListOption("brokers")
		batchRows = NumberOption("batch")
		batchTime = DurationOption("batch")
		registry  = TargetOption("registry")
		nans      = AllowOption("nans", "zero", "NaN read as 0")
	)
	r := PipelineReader{SinkOptions: map[string][]AnyOption{"a": {topic, brokers, batchRows, registry, nans}, "b": {batchTime}}}
	read := func(copies string) (*Pipeline, error) {
		return r.Read(fileWith(t, "p.yaml", "name: n\nsource: s://h\ncopies:\n"+copies))
	}
	p, err := read("  x: {batch: 5, Topic: t, brokers: [b1, b2], registry: 'HTTP://r', nans: Zero, url: 'a://h'}\n" +
		"  y: {url: 'b://h', batch: 5s, nans: stop}")
	if err != nil {
		t.Fatal(err)
	}
	x, y := p.Copies[0].Options, p.Copies[1].Options
	got := []any{topic.In(x), brokers.In(x), batchRows.In(x), registry.In(x), nans.In(x), batchTime.In(y), topic.In(y), y.Names()}
	want := []any{"t", []string{"b1", "b2"}, 5, Target{"http", "HTTP://r"}, true, 5 * time.Second, "", []string{"batch"}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
	for key, want := range map[string]string{
		"batch: 5s":   "p.yaml:4: batch needs a whole number",
		"batch: 0":    "p.yaml:4: batch needs a whole number",
		"nans: maybe": "use zero to let NaN read as 0",
		"topics: t":   "retention, batch, brokers, nans, registry, topic",
	} {
		if _, err := read("  x: {url: 'a://h', " + key + "}"); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", key, err, want)
		}
	}
}

func TestNamesInAPipeline(t *testing.T) {
	connections := fileWith(t, "c.yaml", "my: {user: u, host: h}\npg: {url: 'postgresql://g/d'}\nch: {url: 'clickhouse://c'}\nbad: {url: x}")
	catalog := TargetOption("catalog")
	r := PipelineReader{Connections: Connections{File: connections}, SinkOptions: map[string][]AnyOption{"file": {catalog}}}
	p, err := r.Read(fileWith(t, "p.yaml", "name: n\nsource: my\nsubscribers: pg\ncopies: {a: {url: ch}, b: {url: 'file://l', catalog: pg}}"))
	if err != nil {
		t.Fatal(err)
	}
	pg := Target{"postgres", "postgresql://g/d"}
	got := []Target{p.Source, p.Subscribers[0], p.Copies[0].Target, catalog.In(p.Copies[1].Options)}
	if want := []Target{{"mysql", "mysql://u:@h/"}, pg, {"clickhouse", "clickhouse://c"}, pg}; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
	for name, want := range map[string]string{"s3cret": "c.yaml has: bad, ch, my, pg", "bad": "connection bad: line 4: url must start with a scheme"} {
		_, err := r.Read(fileWith(t, "p.yaml", "name: n\nsource: "+name))
		if text := fmt.Sprint(err); !strings.Contains(text, "p.yaml:2: ") || !strings.Contains(text, want) || strings.Contains(text, "s3cret") {
			t.Errorf("%s: got %v, want %s", name, err, want)
		}
	}
}
