package config

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
)

var reader = PipelineReader{SinkOptions: map[string][]AnyOption{"clickhouse": {PerTableOption("partition_by")}}}

func readPipelineText(t *testing.T, text string) (*Pipeline, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.WriteFile("p.yaml", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return reader.Read("p.yaml")
}

func TestReadPipeline(t *testing.T) {
	t.Setenv("PASSWORD", "p@ss: #1")
	t.Setenv("ZONE", "a/b")
	got, err := readPipelineText(t, `--- # ${NOT_SET} is only a comment
Name: 007
SOURCE: Postgres://app:${PASSWORD}@db1/shop
tables: ["public.*", "!public.tmp_?", orders]
publications: everything
copies:
  zeta: &base
    url: clickhouse://ch1/shop
    Mode: LOG
    exclude_columns: &secrets public.users.hash
    partition_by:
      public.Orders: f(at, '${ZONE}', '$1')
      public.orders: id
  Alpha:
    URL: file:///lake/${ZONE}
    <<: [{mode: mirror, partition_by: {}}, *base]
    text_columns: [*secrets, "*.*.geo"]
  plain: {url: "postgres://db2/shop", text_columns: }
subscribers:
  - postgres://app:${PASSWORD}@db3/shop
`)
	want := &Pipeline{
		Name: "007", Folder: ".", Source: Target{"postgres", "Postgres://app:p%40ss%3A%20%231@db1/shop"}, SourceAt: "p.yaml:3",
		Tables: []string{"public.*", "!public.tmp_?", "orders"}, Publications: []string{"everything"},
		Copies: []Copy{
			{Name: "zeta", Target: Target{"clickhouse", "clickhouse://ch1/shop"}, Mode: "log", At: "p.yaml:8", ExcludeColumns: []string{"public.users.hash"},
				Options: Options{"partition_by": map[string]string{"public.Orders": "f(at, 'a/b', '$1')", "public.orders": "id"}}},
			{Name: "Alpha", Target: Target{"file", "file:///lake/a/b"}, Mode: "mirror", At: "p.yaml:15", ExcludeColumns: []string{"public.users.hash"},
				TextColumns: []string{"public.users.hash", "*.*.geo"}, Options: Options{}},
			{Name: "plain", Target: Target{"postgres", "postgres://db2/shop"}, Mode: "mirror", At: "p.yaml:18", Options: Options{}},
		},
		Subscribers: []Target{{"postgres", "postgres://app:p%40ss%3A%20%231@db3/shop"}},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v, %v\nwant %+v", got, err, want)
	}
}

func TestBadPipelines(t *testing.T) {
	t.Setenv("BLANK", "")
	const (
		url  = "pg://u:s3cret@h/d"
		head = "name: n\nsource: " + url + "\n"
		one  = head + "copies:\n  c:\n    url: " + url + "\n" // five lines
	)
	for text, want := range map[string]string{
		"":                                     "1: the pipeline has no name",
		"name: n":                              "1: the pipeline has no source",
		head + "copies:\nsubscribers: []":      "1: the pipeline has no copies and no subscribers",
		url:                                    "1: expected the keys of a pipeline",
		"name: " + url:                         "1: this cannot be the name of the pipeline",
		"name: " + strings.Repeat("n", 65):     "1: this cannot be the name of the pipeline",
		"name: ~":                              "1: name has an empty value",
		"source: u:s3cret@(h)/d?a=b://c":       "1: source needs a URL",
		"source: [" + url + "]":                "1: source needs a single value",
		"source: ${BLANK}":                     "1: source has an empty value",
		"\nsource: pg://u:s3cret@${NOT_SET}":   "2: the variable NOT_SET is not set",
		"source: pg://u:${s3cret@${BLANK}":     "1: ${ does not begin a variable",
		one + "tabels: a":                      "6: unknown key tabels",
		one + url + ": a":                      "6: unknown key on this line",
		one + "NAME: m":                        "6: the key NAME repeats the one on line 1",
		one + "---\nname: m":                   "6: a second YAML document",
		one + "tables: []":                     "6: tables is empty",
		one + "tables:":                        "6: tables is empty",
		one + "tables: a.b, a.c":               "6: tables has several entries in one value",
		one + "tables:\n- a\n- ''":             "8: tables has an empty value",
		one + "tables: ['!']":                  "6: an entry of tables lacks a name",
		one + "tables: ['! a.b']":              "6: an entry of tables lacks a name",
		one + "tables: public.":                "6: an entry of tables lacks a name",
		one + "tables:\n- a\n- !a.b\n- c":      "8: YAML takes a value that begins with !",
		one + "tables: [é, ! a.b]":             "6: YAML takes a value that begins with !",
		one + "tables:\n- *.b\n- c":            "7: this is not valid YAML",
		one + "tables: *s3cret\n\n#":           "6: a value begins with * and names no anchor",
		one + "\tmode: log\n\n#":               "6: this is not valid YAML",
		one + "   mode: log\n\n#":              "6: this is not valid YAML",
		one + "tables: 'a\n\n#":                "6: this is not valid YAML",
		one + "tables: \x01\n\n#":              "6: this is not valid YAML",
		one + "    mode: " + url:               "6: unknown mode",
		one + "    URL: " + url:                "6: the key URL repeats the one on line 5",
		one + "    exclude_columns: a.b":       "6: an entry of exclude_columns does not name a column",
		one + "    text_columns: '!a.b.c'":     "6: an entry of text_columns does not name a column",
		one + "    partition_by: id":           "6: partition_by must have",
		one + "    partition_by: {t: id}":      "6: partition_by must have",
		one + "    partition_by:\n      a.b:":  "7: partition_by has an empty value",
		one + "    <<: " + url:                 "6: << must name a block",
		one + "  d: &d {<<: *d}":               "6: this merges a block into itself",
		one + "  C: {url: a://b}":              "6: the name of copy C differs only in case from the one on line 4",
		one + "  c: {url: a://b}":              "6: the key c repeats the one on line 4",
		one + "  a b: {url: a://b}":            "6: this cannot be the name of a copy",
		one + "  d:\n    mode: log":            "6: copy d has no url",
		one + "  d: " + url:                    "6: expected the keys of a copy",
		one + "  d: {url: a://u:x,s3cret,@h}":  "6: this is not valid YAML",
		one + "  d: {url: a://u:x,s3cret,y@h}": "6: unknown key on this line",
		head + "copies:\n- " + url:             "4: copies must give each copy a name",
		head + "subscribers:\n- url: " + url:   "4: subscribers needs a single value",
	} {
		_, err := readPipelineText(t, text)
		if message := fmt.Sprint(err); !strings.HasPrefix(message, "p.yaml:"+want) || strings.Contains(message, "s3cret") || strings.Contains(message, "://") {
			t.Errorf("%q:\ngot  %s\nwant p.yaml:%s", text, message, want)
		}
	}
}

func TestMergesOfMergesEnd(t *testing.T) {
	text := "name: n\nsource: a://b\ncopies:\n  c0: &c0 {url: a://b}\n"
	for i := range 100 {
		text += fmt.Sprintf("  c%d: &c%[1]d {<<: [*c%d, *c%[2]d]}\n", i+1, i)
	}
	if p, err := readPipelineText(t, text); err != nil || len(p.Copies) != 101 {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestUnreadablePipelines(t *testing.T) {
	if _, err := readPipelineText(t, strings.Repeat("#\n", 1<<19+1)); !strings.Contains(fmt.Sprint(err), "limit of 1 MB") {
		t.Errorf("got %v", err)
	}
	for _, address := range []string{"postgres://u:s3cret@h/d", "postgres://h/d?password=s3cret", "u:s3cret@(h)"} {
		if _, err := reader.Read(address); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v", address, err)
		}
	}
}

func TestIsPipeline(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"shop", "shop.conf"} {
		if err := os.WriteFile(name, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for arg, want := range map[string]bool{
		"missing.yaml": true, "a/MISSING.YML": true, "shop.conf": true, "./shop": true,
		"shop": false, "db.prod": false, ".": false, "": false, "file:///a.yaml": false, "u:p@(h)/db": false,
	} {
		if got := IsPipeline(arg); got != want {
			t.Errorf("%q: got %v", arg, got)
		}
	}
}
