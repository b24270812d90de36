package config

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// keyCase says whether keys that differ only in case are the same key.
type keyCase bool

const exactKeys, foldedKeys keyCase = false, true

// mapping is a YAML mapping and a way to read it.
type mapping struct {
	node *yaml.Node
	keys keyCase
}

// entry is a key of a mapping, and its value.
type entry struct {
	name       string // in lower case under foldedKeys
	key, value *yaml.Node
	// stray marks a key between braces that has no value: what follows a comma in an unquoted value.
	stray bool
}

// shown is the key as a message may show it. One that is not a plain word may be part of a URL.
func (e entry) shown() string {
	if written := resolve(e.key).Value; validName.MatchString(written) && !e.stray {
		return written
	}
	return "on this line"
}

// entries returns a mapping's entries in file order, with those that << merges in. No value stands
// for an empty mapping. form is the error for anything else.
func (d *document) entries(n *yaml.Node, form string, keys keyCase) ([]entry, error) {
	m := mapping{resolve(n), keys}
	switch known, seen := d.mappings[m]; {
	case isNull(n):
		return nil, nil
	case m.node.Kind != yaml.MappingNode:
		return nil, d.errorf(n, "%s", form)
	case known != nil: // or merges of merges would take exponential time
		return *known, nil
	case seen:
		return nil, d.errorf(n, "this merges a block into itself\n  remove the <<")
	}
	d.mappings[m] = nil
	own, lines, err := d.ownEntries(m)
	if err != nil {
		return nil, err
	}
	var all []entry
	for _, e := range own {
		if e.key.ShortTag() != "!!merge" {
			all = append(all, e)
			continue
		}
		sources := []*yaml.Node{e.value}
		if resolve(e.value).Kind == yaml.SequenceNode {
			sources = resolve(e.value).Content
		}
		for _, source := range sources {
			merged, err := d.entries(source, "<< must name a block of keys, as in <<: *defaults", keys)
			if err != nil {
				return nil, err
			}
			for _, e := range merged {
				if _, overridden := lines[e.name]; !overridden {
					all = append(all, e)
					lines[e.name] = e.key.Line
				}
			}
		}
	}
	d.mappings[m] = &all
	return all, nil
}

// ownEntries returns the entries written in a mapping, and the line of each by its name.
func (d *document) ownEntries(m mapping) (own []entry, lines map[string]int, err error) {
	lines = map[string]int{}
	for pair := range slices.Chunk(m.node.Content, 2) {
		e := entry{name: resolve(pair[0]).Value, key: pair[0], value: pair[1]}
		e.stray = m.node.Style&yaml.FlowStyle != 0 && isNull(e.value)
		if m.keys == foldedKeys {
			e.name = strings.ToLower(e.name)
		}
		if line, repeated := lines[e.name]; repeated {
			return nil, nil, d.errorf(e.key, "the key %s repeats the one on line %d\n  keep one of them", e.shown(), line)
		}
		own = append(own, e)
		lines[e.name] = e.key.Line
	}
	return own, lines, nil
}

// fields returns the values of a mapping whose keys are fixed, in file order. A key may be written in
// any case. what names the mapping in messages.
func (d *document) fields(n *yaml.Node, what string, keys []string) ([]value, error) {
	hint := "\n  write key: value, one a line; the keys of " + what + " are " + strings.Join(keys, ", ")
	entries, err := d.entries(n, "expected the keys of "+what+hint, foldedKeys)
	if err != nil {
		return nil, err
	}
	var values []value
	for _, e := range entries {
		if !slices.Contains(keys, e.name) {
			return nil, d.errorf(e.key, "unknown key %s%s", e.shown(), hint)
		}
		values = append(values, value{doc: d, node: e.value, key: e.name})
	}
	return values, nil
}
