package config

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// value is what a key of a pipeline file holds, or an item of that. Its methods read it in each form.
type value struct {
	doc  *document
	node *yaml.Node
	key  string // for messages
}

func (v value) at() string { return v.doc.at(v.node) }

func (v value) errorf(format string, args ...any) error { return v.doc.errorf(v.node, format, args...) }

// text returns the value as written, with its variables expanded. It is never blank.
func (v value) text() (string, error) { return v.scalar(expand) }

func (v value) scalar(expand func(string) (string, error)) (string, error) {
	if resolve(v.node).Kind != yaml.ScalarNode {
		return "", v.errorf("%s needs a single value here\n  write it on one line, in quotes if it has special characters", v.key)
	}
	text, err := expand(resolve(v.node).Value)
	if err != nil {
		return "", v.errorf("%w", err)
	}
	if isNull(v.node) || strings.TrimSpace(text) == "" {
		return "", v.errorf("%s has an empty value\n  fill it in or remove it", v.key)
	}
	return text, nil
}

// list reads each item of a list. One value stands for a list of it, and none for an empty list.
func list[T any](v value, read func(value) (T, error)) ([]T, error) {
	nodes := []*yaml.Node{v.node}
	switch n := resolve(v.node); {
	case n.Kind == yaml.SequenceNode || isNull(n):
		nodes = n.Content
	case strings.Contains(n.Value, ", "):
		return nil, v.errorf("%s has several entries in one value\n  put [ and ] around them, or each on its own line after a dash", v.key)
	}
	var items []T
	for _, n := range nodes {
		item, err := read(value{doc: v.doc, node: n, key: v.key})
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

// perTable reads a mapping from schema.table to an expression.
func (v value) perTable() (map[string]string, error) {
	form := v.key + " must have a line schema.table: expression for each table"
	entries, err := v.doc.entries(v.node, form, exactKeys)
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	expressions := map[string]string{}
	for _, e := range entries {
		if !hasParts(e.name, 2) || e.stray {
			return nil, v.doc.errorf(e.key, "%s\n  name the table's schema, and put an expression that has a comma in quotes", form)
		}
		expressions[e.name], err = value{doc: v.doc, node: e.value, key: v.key}.text()
		if err != nil {
			return nil, err
		}
	}
	return expressions, nil
}

func (v value) number() (int, error) {
	text, err := v.text()
	if err != nil {
		return 0, err
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, v.errorf("%s needs a whole number above 0", v.key)
	}
	return n, nil
}

func (v value) duration() (time.Duration, error) {
	text, err := v.text()
	if err != nil {
		return 0, err
	}
	length, err := ParseDuration(text)
	if err != nil || length < time.Millisecond {
		return 0, v.errorf("%s needs a length of time above 0\n  write it with a unit, as in 500ms, 10s, 12h or 7d", v.key)
	}
	return length, nil
}

// target reads a URL, or the name of a connection.
func (v value) target() (Target, error) {
	text, err := v.scalar(expandURL)
	if err != nil {
		return Target{}, err
	}
	if target, ok := urlTarget(text); ok {
		return target, nil
	}
	const needs = "%s needs a URL, or the name of a connection\n  "
	if !ValidName(text) {
		return Target{}, v.errorf(needs+"start it with a scheme, such as postgres or clickhouse, then a colon and two slashes", v.key)
	}
	target, err := v.doc.connections.lookUp(text)
	if unknown, ok := errors.AsType[unknownName](err); ok {
		return Target{}, v.errorf(needs+"no connection has this name%s", v.key, unknown.searched)
	}
	if err != nil {
		return Target{}, v.errorf("%w", err)
	}
	return target, nil
}

func (v value) mode() (Mode, error) {
	text, err := v.text()
	if err != nil {
		return "", err
	}
	mode := Mode(strings.ToLower(text))
	if mode != ModeMirror && mode != ModeLog {
		return "", v.errorf("unknown mode\n  use mirror for the current rows, or log for every change")
	}
	return mode, nil
}

// allows reads a key that is either stop, or a word that lets a value read as another.
func (v value) allows(word, effect string) (bool, error) {
	choice, err := v.text()
	switch {
	case err != nil:
		return false, err
	case strings.EqualFold(choice, word):
		return true, nil
	case strings.EqualFold(choice, "stop"):
		return false, nil
	}
	return false, v.errorf("unknown %s\n  use %s to let %s, or stop to have it stop its table", v.key, word, effect)
}

var validName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

// ValidName reports whether a pipeline or a copy can have a name.
func ValidName(name string) bool { return validName.MatchString(name) }

func (v value) tablePattern() (string, error) {
	pattern, err := v.text()
	if err != nil {
		return "", err
	}
	if !hasParts(strings.TrimPrefix(pattern, "!"), 1) {
		return "", v.errorf("an entry of %s lacks a name\n"+
			"  write schema.table, with * for any name, or \"!schema.table\" to leave it out", v.key)
	}
	return pattern, nil
}

func (v value) columnPattern() (string, error) {
	pattern, err := v.exclusion()
	if err != nil {
		return "", err
	}
	if pattern[0] == '!' {
		return "", v.notAColumn()
	}
	return pattern, nil
}

// exclusion is a column's pattern, which may start with !.
func (v value) exclusion() (string, error) {
	pattern, err := v.text()
	if err != nil {
		return "", err
	}
	if !hasParts(strings.TrimPrefix(pattern, "!"), 3) {
		return "", v.notAColumn()
	}
	return pattern, nil
}

func (v value) notAColumn() error {
	return v.errorf("an entry of %s does not name a column\n  write schema.table.column, with * for any name", v.key)
}

// hasParts reports whether dots divide a name into at least so many parts. More are allowed, since
// a part may itself hold a dot. None may be empty, or padded with spaces at the name's ends.
func hasParts(name string, least int) bool {
	return strings.Count(name, ".") >= least-1 && !strings.Contains("."+name+".", "..") && name == strings.TrimSpace(name)
}
