package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
)

// document is a YAML file whose errors give a line and show no value, since any may be a password.
// That rules out yaml's own decoding, whose errors quote values.
type document struct {
	path  string
	lines []string
	root  *yaml.Node
	// connections gives the targets that the file knows by name.
	connections Connections
	// mappings holds the entries of the mappings read so far. A nil one is still being read.
	mappings map[mapping]*[]entry
}

func parseDocument(path, text string) (*document, error) {
	d := &document{path: path, lines: slices.Collect(strings.Lines(text)), mappings: map[mapping]*[]entry{}}
	documents, err := parseYAML(text)
	switch {
	case err != nil:
		return nil, d.syntaxError(err)
	case len(documents) == 0:
		d.root = &yaml.Node{Kind: yaml.MappingNode, Line: 1}
	case len(documents) > 1:
		return nil, d.errorf(documents[1], "a second YAML document starts here\n  remove the ---, or move what follows to a file of its own")
	default:
		d.root = documents[0].Content[0]
	}
	return d, d.refuseTags(d.root)
}

func parseYAML(text string) (documents []*yaml.Node, err error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var n yaml.Node
		err := decoder.Decode(&n)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return nil, err
		}
		documents = append(documents, &n)
	}
}

var yamlErrorPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

func (d *document) syntaxError(err error) error {
	// yaml gives no line for some errors, and the start of the enclosing block for others.
	// The line at fault ends the shortest beginning of the file that fails in the same way.
	line := 1 + sort.Search(len(d.lines)-1, func(last int) bool {
		_, other := parseYAML(strings.Join(d.lines[:last+1], ""))
		return other != nil && other.Error() == err.Error()
	})
	if strings.Contains(err.Error(), "anchor") { // the one message that quotes the file
		return fmt.Errorf("%s:%d: a value begins with * and names no anchor\n  put it in quotes", d.path, line)
	}
	// A key with such a space after it is text that runs on, so it may fail only at the next line.
	for at := max(line-1, 1); at <= min(line, len(d.lines)); at++ {
		if strings.Contains(d.lines[at-1], "\u00a0") {
			return fmt.Errorf("%s:%d: this is not valid YAML: the line has a no-break space\n  type a plain one", d.path, at)
		}
	}
	return fmt.Errorf("%s:%d: this is not valid YAML: %s\n"+
		"  indent with spaces, and put in quotes a value that begins with * or has any of : # { } [ ] ,",
		d.path, line, yamlErrorPrefix.ReplaceAllString(err.Error(), ""))
}

// refuseTags keeps YAML from taking the ! of an unquoted pattern for a tag, and dropping it.
func (d *document) refuseTags(n *yaml.Node) error {
	tagged := n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!str"
	if n.Kind == yaml.ScalarNode && n.Style&yaml.TaggedStyle == 0 && n.Line <= len(d.lines) {
		// A lone ! is not recorded in the node.
		tagged = runeAt(d.lines[n.Line-1], n.Column) == '!'
	}
	if tagged {
		return d.errorf(n, "YAML takes a value that begins with ! for a tag\n  put it in quotes")
	}
	for _, child := range n.Content {
		if err := d.refuseTags(child); err != nil {
			return err
		}
	}
	return nil
}

// runeAt returns the character in a column, counted from 1, or 0 past the end of the line.
func runeAt(line string, column int) rune {
	for _, r := range line {
		column--
		if column == 0 {
			return r
		}
	}
	return 0
}

func (d *document) at(n *yaml.Node) string { return fmt.Sprintf("%s:%d", d.path, n.Line) }

func (d *document) errorf(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%s: %w", d.at(n), fmt.Errorf(format, args...))
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return resolve(n).ShortTag() == "!!null" }
