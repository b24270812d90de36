package config

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const maxPipelineSize = 1 << 20

// Pipeline is a source and everything that is kept in step with it.
type Pipeline struct {
	Name string
	// Folder is the file's, at which relative paths start.
	Folder string
	Source Target
	// SourceAt is the "file:line" of the source's URL, for messages.
	SourceAt string
	// Tables are globs for "schema.table", or without a dot for a table of any schema.
	// One that starts with ! leaves tables out. It is nil if the file gives none.
	Tables       []string
	Publications []string
	Copies       []Copy // in file order
	Subscribers  []Target
}

// Mode says what a copy holds.
type Mode string

// The modes.
const (
	ModeMirror Mode = "mirror" // the current rows
	ModeLog    Mode = "log"    // every change, append-only
)

// Copy is one place that a pipeline's tables are copied to.
type Copy struct {
	Name   string
	Target Target
	Mode   Mode
	// ExcludeColumns and TextColumns are globs for "schema.table.column". An exclusion that starts with ! lets a column in.
	ExcludeColumns, TextColumns []string
	// ZeroDatesAsNull says that a zero date may read as NULL in a column that has NULLs of its own.
	ZeroDatesAsNull bool
	// Retention is how long dropped tables and a lake's earlier states are kept. It is zero if it is not given.
	Retention time.Duration
	// Options has the keys that belong to a sink, which may be another than this copy's.
	Options Options
	// At is the "file:line" of the copy's URL, for messages.
	At string
}

// IsPipeline reports whether a TARGET argument means a pipeline file.
// A bare word never does, even if a file has that name: it is a connection's.
func IsPipeline(arg string) bool {
	if strings.Contains(arg, "://") {
		return false
	}
	if extension := strings.ToLower(filepath.Ext(arg)); extension == ".yaml" || extension == ".yml" {
		return true
	}
	info, err := os.Stat(arg)
	return err == nil && info.Mode().IsRegular() && strings.ContainsAny(filepath.ToSlash(arg), "./")
}

// PipelineReader reads pipeline files.
type PipelineReader struct {
	// Connections are the names that may stand for a URL.
	Connections Connections
	// SinkOptions are each sink's own keys of a copy, by its scheme.
	SinkOptions map[string][]AnyOption
}

// Read reads a pipeline file and expands the variables in its values.
// An error about its contents starts with "path:line: ". No error shows a value from it.
func (r PipelineReader) Read(path string) (*Pipeline, error) {
	text, err := readNormalized(path, maxPipelineSize)
	if _, unopened := errors.AsType[*fs.PathError](err); unopened && strings.Contains(path, ":") && strings.ContainsAny(path, "/@") {
		// The error would repeat what may be a URL or a DSN.
		return nil, errors.New("there is no such pipeline file\n  give the path of a YAML file, not a server's address")
	}
	if err != nil {
		return nil, err
	}
	d, err := parseDocument(path, text)
	if err != nil {
		return nil, err
	}
	d.connections = r.Connections
	return r.pipeline(d)
}

var pipelineKeys = []string{"name", "source", "tables", "publications", "copies", "subscribers"}

func (r PipelineReader) pipeline(d *document) (*Pipeline, error) {
	values, err := d.fields(d.root, "a pipeline", pipelineKeys)
	if err != nil {
		return nil, err
	}
	p := Pipeline{Folder: filepath.Dir(d.path)}
	for _, v := range values {
		switch v.key {
		case "name":
			p.Name, err = pipelineName(v)
		case "source":
			p.SourceAt = v.at()
			p.Source, err = v.target()
		case "tables":
			p.Tables, err = tablePatterns(v)
		case "publications":
			p.Publications, err = list(v, value.text)
		case "copies":
			p.Copies, err = r.copies(v)
		case "subscribers":
			p.Subscribers, err = list(v, value.target)
		}
		if err != nil {
			return nil, err
		}
	}
	switch {
	case p.Name == "":
		return nil, d.errorf(d.root, "the pipeline has no name\n  add a line such as name: shop")
	case p.Source == Target{}:
		return nil, d.errorf(d.root, "the pipeline has no source\n  add source: with the URL of the database to follow")
	case len(p.Copies)+len(p.Subscribers) == 0:
		return nil, d.errorf(d.root, "the pipeline has no copies and no subscribers\n  add at least one of either")
	}
	return &p, nil
}

const badName = "this cannot be the name of %s\n  use 1 to 64 of the letters A to Z, digits, _, - and ."

func pipelineName(v value) (string, error) {
	name, err := v.text()
	if err != nil {
		return "", err
	}
	if !ValidName(name) {
		return "", v.errorf(badName, "the pipeline")
	}
	return name, nil
}

func tablePatterns(v value) ([]string, error) {
	patterns, err := list(v, value.tablePattern)
	if err != nil {
		return nil, err
	}
	if patterns == nil {
		return nil, v.errorf("tables is empty\n  list the tables to copy, or remove the key to copy every table")
	}
	return patterns, nil
}

func (r PipelineReader) copies(v value) ([]Copy, error) {
	d := v.doc
	entries, err := d.entries(v.node, "copies must give each copy a name, with its url indented below it", exactKeys)
	if err != nil {
		return nil, err
	}
	var copies []Copy
	lines := map[string]int{}
	for _, e := range entries {
		if !ValidName(e.name) {
			return nil, d.errorf(e.key, badName, "a copy")
		}
		if line, taken := lines[strings.ToLower(e.name)]; taken {
			return nil, d.errorf(e.key, "the name of copy %s differs only in case from the one on line %d\n  rename one of them", e.shown(), line)
		}
		lines[strings.ToLower(e.name)] = e.key.Line
		c, err := r.copy(d, e)
		if err != nil {
			return nil, err
		}
		copies = append(copies, c)
	}
	return copies, nil
}

// copyKeys are those that a copy may have in any sink.
var copyKeys = []string{"url", "mode", "exclude_columns", "text_columns", "zero_dates", "retention"}

func (r PipelineReader) copy(d *document, e entry) (Copy, error) {
	c := Copy{Name: e.name, Mode: ModeMirror, Options: Options{}}
	sinkKeys := slices.Sorted(maps.Keys(r.options("")))
	values, err := d.fields(e.value, "a copy", slices.Concat(copyKeys, sinkKeys))
	if err != nil {
		return c, err
	}
	var forSink []value // read last, since the url says which sink
	for _, v := range values {
		switch v.key {
		case "url":
			c.At = v.at()
			c.Target, err = v.target()
		case "mode":
			c.Mode, err = v.mode()
		case "exclude_columns":
			c.ExcludeColumns, err = list(v, value.exclusion)
		case "text_columns":
			c.TextColumns, err = list(v, value.columnPattern)
		case "zero_dates":
			c.ZeroDatesAsNull, err = v.allows("as_null", "a zero date in a nullable column read as NULL")
		case "retention":
			c.Retention, err = v.duration()
		default:
			forSink = append(forSink, v)
		}
		if err != nil {
			return c, err
		}
	}
	if c.At == "" {
		return c, d.errorf(e.key, "copy %s has no url\n  add url: below its name, indented further", e.shown())
	}
	options := r.options(c.Target.Scheme)
	for _, v := range forSink {
		if err := options[v.key].store(v, c.Options); err != nil {
			return c, err
		}
	}
	return c, nil
}

// options returns every sink's options by name. Where two sinks use one name, that of the scheme wins.
func (r PipelineReader) options(scheme string) map[string]AnyOption {
	byName := map[string]AnyOption{}
	schemes := slices.Sorted(maps.Keys(r.SinkOptions))
	for _, s := range append(schemes, scheme) {
		for _, option := range r.SinkOptions[s] {
			byName[option.Name()] = option
		}
	}
	return byName
}
