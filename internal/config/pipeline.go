package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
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

// The values of Copy.Mode.
const (
	ModeMirror = "mirror" // the current rows
	ModeLog    = "log"    // every change, append-only
)

// Copy is one place that a pipeline's tables are copied to.
type Copy struct {
	Name   string
	Target Target
	Mode   string // ModeMirror or ModeLog
	// ExcludeColumns and TextColumns are globs for "schema.table.column". An exclusion that starts with ! lets a column in.
	ExcludeColumns, TextColumns []string
	// EmptyNullArrays says that a NULL array may read as an empty one, and ZeroDatesAsNull that
	// a zero date may read as NULL in a column that has NULLs of its own.
	EmptyNullArrays, ZeroDatesAsNull bool
	// PartitionBy maps "schema.table" to an expression.
	PartitionBy map[string]string
	// Retention is how long dropped tables and a lake's earlier states are kept. It is zero if it is not given.
	Retention time.Duration
	// Catalog and CommitEvery are for a lake. Each is zero if it is not given.
	Catalog     Target
	CommitEvery time.Duration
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

// ReadPipeline reads a pipeline file and expands the variables in its values.
// An error about its contents starts with "path:line: ". No error shows a value from it.
func ReadPipeline(path string) (*Pipeline, error) {
	text, err := ReadFile(path, maxPipelineSize)
	if _, unopened := errors.AsType[*fs.PathError](err); unopened && strings.Contains(path, ":") && strings.ContainsAny(path, "/@") {
		// The error would repeat what may be a URL or a DSN.
		return nil, errors.New("there is no such pipeline file\n  give the path of a YAML file, not a server's address")
	} else if err != nil {
		return nil, err
	}
	d, err := parseDocument(path, text)
	if err != nil {
		return nil, err
	}
	return d.pipeline()
}

func (d *document) pipeline() (*Pipeline, error) {
	p := Pipeline{Folder: filepath.Dir(d.path)}
	err := d.fields(d.root, "a pipeline", []field{
		{"name", func(n *yaml.Node) (err error) {
			p.Name, err = d.text(n, "name")
			if err != nil {
				return err
			}
			return d.checkName(n, "the pipeline", p.Name)
		}},
		{"source", func(n *yaml.Node) (err error) {
			p.SourceAt = d.at(n)
			p.Source, err = d.target(n, "source")
			return err
		}},
		{"tables", func(n *yaml.Node) (err error) {
			p.Tables, err = list(d, n, "tables", d.tablePattern)
			if err == nil && p.Tables == nil {
				return d.errorf(n, "tables is empty\n  list the tables to copy, or remove the key to copy every table")
			}
			return err
		}},
		{"publications", func(n *yaml.Node) (err error) { p.Publications, err = list(d, n, "publications", d.text); return err }},
		{"copies", func(n *yaml.Node) (err error) { p.Copies, err = d.copies(n); return err }},
		{"subscribers", func(n *yaml.Node) (err error) { p.Subscribers, err = list(d, n, "subscribers", d.target); return err }},
	})
	switch {
	case err != nil:
		return nil, err
	case p.Name == "":
		return nil, d.errorf(d.root, "the pipeline has no name\n  add a line such as name: shop")
	case p.Source == Target{}:
		return nil, d.errorf(d.root, "the pipeline has no source\n  add source: with the URL of the database to follow")
	case len(p.Copies)+len(p.Subscribers) == 0:
		return nil, d.errorf(d.root, "the pipeline has no copies and no subscribers\n  add at least one of either")
	}
	return &p, nil
}

func (d *document) copies(n *yaml.Node) ([]Copy, error) {
	entries, err := d.entries(n, "copies must give each copy a name, with its url indented below it", exactKeys)
	if err != nil {
		return nil, err
	}
	var copies []Copy
	lines := map[string]int{}
	for _, e := range entries {
		if err := d.checkName(e.key, "a copy", e.name); err != nil {
			return nil, err
		}
		if line, taken := lines[strings.ToLower(e.name)]; taken {
			return nil, d.errorf(e.key, "the name of copy %s differs only in case from the one on line %d\n  rename one of them", e.shown(), line)
		}
		lines[strings.ToLower(e.name)] = e.key.Line
		c, err := d.copy(e)
		if err != nil {
			return nil, err
		}
		copies = append(copies, c)
	}
	return copies, nil
}

func (d *document) copy(e entry) (Copy, error) {
	c := Copy{Name: e.name, Mode: ModeMirror}
	err := d.fields(e.value, "a copy", []field{
		{"url", func(n *yaml.Node) (err error) {
			c.At = d.at(n)
			c.Target, err = d.target(n, "url")
			return err
		}},
		{"mode", func(n *yaml.Node) (err error) { c.Mode, err = d.mode(n); return err }},
		{"exclude_columns", func(n *yaml.Node) (err error) {
			c.ExcludeColumns, err = list(d, n, "exclude_columns", d.exclusion)
			return err
		}},
		{"text_columns", func(n *yaml.Node) (err error) {
			c.TextColumns, err = list(d, n, "text_columns", d.columnPattern)
			return err
		}},
		{"null_arrays", func(n *yaml.Node) (err error) {
			c.EmptyNullArrays, err = d.allows(n, "null_arrays", "empty", "a NULL array read as []")
			return err
		}},
		{"zero_dates", func(n *yaml.Node) (err error) {
			c.ZeroDatesAsNull, err = d.allows(n, "zero_dates", "as_null", "a zero date in a nullable column read as NULL")
			return err
		}},
		{"partition_by", func(n *yaml.Node) (err error) { c.PartitionBy, err = d.partitions(n); return err }},
		{"catalog", func(n *yaml.Node) (err error) { c.Catalog, err = d.target(n, "catalog"); return err }},
		{"retention", func(n *yaml.Node) (err error) { c.Retention, err = d.duration(n, "retention"); return err }},
		{"commit_every", func(n *yaml.Node) (err error) { c.CommitEvery, err = d.duration(n, "commit_every"); return err }},
	})
	if err == nil && c.At == "" {
		err = d.errorf(e.key, "copy %s has no url\n  add url: below its name, indented further", e.shown())
	}
	return c, err
}

var validName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

// ValidName reports whether a pipeline or a copy can have a name.
func ValidName(name string) bool { return validName.MatchString(name) }

func (d *document) checkName(n *yaml.Node, of, name string) error {
	if !validName.MatchString(name) {
		return d.errorf(n, "this cannot be the name of %s\n  use 1 to 64 of the letters A to Z, digits, _, - and .", of)
	}
	return nil
}

func (d *document) mode(n *yaml.Node) (string, error) {
	mode, err := d.text(n, "mode")
	mode = strings.ToLower(mode)
	if err == nil && mode != ModeMirror && mode != ModeLog {
		return "", d.errorf(n, "unknown mode\n  use mirror for the current rows, or log for every change")
	}
	return mode, err
}

// allows reads a key that is either stop, or a word that lets a value read as another.
func (d *document) allows(n *yaml.Node, key, word, effect string) (bool, error) {
	choice, err := d.text(n, key)
	allowed := strings.EqualFold(choice, word)
	if err == nil && !allowed && !strings.EqualFold(choice, "stop") {
		return false, d.errorf(n, "unknown %s\n  use %s to let %s, or stop to have it stop its table", key, word, effect)
	}
	return allowed, err
}

var urlScheme = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)

func (d *document) target(n *yaml.Node, key string) (Target, error) {
	address, err := d.scalar(n, key, expandURL)
	if err != nil {
		return Target{}, err
	}
	match := urlScheme.FindStringSubmatch(address)
	if match == nil {
		return Target{}, d.errorf(n, "%s needs a URL\n  start it with a scheme, such as postgres or clickhouse, then a colon and two slashes", key)
	}
	return Target{strings.ToLower(match[1]), address}, nil
}

func (d *document) tablePattern(n *yaml.Node, key string) (string, error) {
	pattern, err := d.text(n, key)
	if err == nil && !hasParts(strings.TrimPrefix(pattern, "!"), 1) {
		return "", d.errorf(n, "an entry of %s lacks a name\n  write schema.table, with * for any name, or \"!schema.table\" to leave it out", key)
	}
	return pattern, err
}

func (d *document) columnPattern(n *yaml.Node, key string) (string, error) {
	pattern, err := d.exclusion(n, key)
	if err == nil && pattern[0] == '!' {
		return "", d.notAColumn(n, key)
	}
	return pattern, err
}

// exclusion is a column's pattern, which may start with !.
func (d *document) exclusion(n *yaml.Node, key string) (string, error) {
	pattern, err := d.text(n, key)
	if err == nil && !hasParts(strings.TrimPrefix(pattern, "!"), 3) {
		return "", d.notAColumn(n, key)
	}
	return pattern, err
}

func (d *document) notAColumn(n *yaml.Node, key string) error {
	return d.errorf(n, "an entry of %s does not name a column\n  write schema.table.column, with * for any name", key)
}

// hasParts reports whether dots divide a name into at least so many parts. More are allowed, since
// a part may itself hold a dot. None may be empty, or padded with spaces at the name's ends.
func hasParts(name string, least int) bool {
	return strings.Count(name, ".") >= least-1 && !strings.Contains("."+name+".", "..") && name == strings.TrimSpace(name)
}

func (d *document) partitions(n *yaml.Node) (map[string]string, error) {
	const form = "partition_by must have a line schema.table: expression for each table"
	entries, err := d.entries(n, form, exactKeys)
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	partitions := map[string]string{}
	for _, e := range entries {
		if !hasParts(e.name, 2) || e.stray {
			return nil, d.errorf(e.key, "%s\n  name the table's schema, and put an expression that has a comma in quotes", form)
		}
		partitions[e.name], err = d.text(e.value, "partition_by")
		if err != nil {
			return nil, err
		}
	}
	return partitions, nil
}
