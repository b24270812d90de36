package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxConnectionsSize = 1 << 20

// Connections finds the targets that have names.
type Connections struct {
	// File holds them. If it is empty, the usual places are searched.
	File string
}

// folders are searched in order, under the user's config folder. The last two are smg-live-alter's.
var folders = []string{"instep", "smgla", "smg-live-alter"}

// unknownName is the error for a name that no file has.
type unknownName struct {
	name     string
	searched string // the files, and the names in each
}

func (u unknownName) Error() string { return "no connection is named " + shown(u.name) + u.searched }

func (c Connections) files() ([]string, error) {
	if c.File != "" {
		return []string{c.File}, nil
	}
	dir, err := os.UserConfigDir()
	if err != nil {
		return nil, fmt.Errorf("cannot look for a connections file: %w", err)
	}
	var files []string
	for _, folder := range folders {
		files = append(files, filepath.Join(dir, folder, "connections.yaml"))
	}
	return files, nil
}

// lookUp takes a name from the first file that has it.
func (c Connections) lookUp(name string) (Target, error) {
	files, err := c.files()
	if err != nil {
		return Target{}, err
	}
	var known []string
	for _, path := range files {
		connections, err := readConnections(path)
		if errors.Is(err, fs.ErrNotExist) && c.File == "" {
			continue
		}
		if err != nil {
			return Target{}, err
		}
		if node, ok := connections[name]; ok {
			target, err := targetOf(&node)
			if err != nil {
				return Target{}, fmt.Errorf("%s: connection %s: %w", path, name, err)
			}
			return target, nil
		}
		known = append(known, fmt.Sprintf("%s has: %s", path, names(connections)))
	}
	if len(known) == 0 {
		return Target{}, unknownName{name, ": there is no " + files[0]}
	}
	return Target{}, unknownName{name, " (" + strings.Join(known, "; ") + ")"}
}

// shown is a name as a message may show it. One that is not a plain word may be an address with a password.
func shown(name string) string {
	if strings.ContainsAny(name, ":=@;") {
		return "that"
	}
	return name
}

func names(connections map[string]yaml.Node) string {
	all := slices.Sorted(maps.Keys(connections))
	return strings.Join(slices.DeleteFunc(all, func(name string) bool { return shown(name) != name }), ", ")
}

func readConnections(path string) (map[string]yaml.Node, error) {
	text, err := readNormalized(path, maxConnectionsSize)
	if err != nil {
		return nil, err
	}
	var connections map[string]yaml.Node
	err = yaml.Unmarshal([]byte(text), &connections)
	// Most of yaml's messages quote a value, which may be a password.
	switch {
	case err == nil:
		return connections, nil
	case strings.Contains(err.Error(), "anchor"):
		return nil, fmt.Errorf("%s: a value begins with * and names no anchor; put it in quotes", path)
	}
	if _, invalid := parseDocument(path, text); invalid != nil { // it finds the line
		return nil, invalid
	}
	return nil, fmt.Errorf("%s: expected each connection's name once, with its url indented below it", path)
}

// connection is an entry of a connections file. It has a url, or else gives a MySQL server in parts.
type connection struct {
	url, user, pass, host, schema string
	params                        map[string]string
}

const connectionKeys = "url, user, pass, host, schema and params"

func targetOf(node *yaml.Node) (Target, error) {
	c, err := readConnection(node)
	if err != nil {
		return Target{}, err
	}
	if c.url == "" {
		return c.fromParts(), nil
	}
	target, err := c.fromURL()
	if err != nil {
		return Target{}, fmt.Errorf("line %d: %w", node.Line, err)
	}
	return target, nil
}

func readConnection(node *yaml.Node) (connection, error) {
	var c connection
	var fields map[string]yaml.Node
	if err := node.Decode(&fields); err != nil { // whose message may quote a value
		return c, fmt.Errorf("line %d: expected each of %s at most once, indented below the name", node.Line, connectionKeys)
	}
	texts := map[string]*string{"url": &c.url, "user": &c.user, "pass": &c.pass, "host": &c.host, "schema": &c.schema}
	for key, value := range fields {
		var err error
		switch text := texts[strings.ToLower(key)]; {
		case text != nil:
			err = value.Decode(text)
			if err == nil && text == &c.url && strings.TrimSpace(c.url) == "" {
				return c, fmt.Errorf("line %d: url is empty; give the server's URL", value.Line)
			}
		case strings.EqualFold(key, "params"):
			err = value.Decode(&c.params)
		case !ValidName(key) || node.Style&yaml.FlowStyle != 0 && isNull(&value): // the rest of a value that has a comma
			return c, fmt.Errorf("line %d: unknown key; write key: value, and put a value with special characters in quotes", value.Line)
		default:
			return c, fmt.Errorf("line %d: unknown key %s; the keys are %s", value.Line, key, connectionKeys)
		}
		if err != nil {
			return c, fmt.Errorf("line %d: %s has the wrong form; put a value with special characters in quotes", value.Line, key)
		}
	}
	return c, nil
}

func (c connection) fromParts() Target {
	query := url.Values{}
	for key, value := range c.params {
		query.Set(key, value)
	}
	u := url.URL{
		Scheme:   dsnScheme,
		User:     url.UserPassword(c.user, c.pass),
		Host:     c.host,
		Path:     "/" + c.schema,
		RawPath:  "/" + strings.ReplaceAll(url.PathEscape(c.schema), "@", "%40"),
		RawQuery: query.Encode(),
	}
	return Target{dsnScheme, u.String()}
}

// fromURL expands variables. A user or a pass beside the url takes the place of the url's own.
func (c connection) fromURL() (Target, error) {
	if c.host != "" || c.schema != "" || len(c.params) > 0 {
		return Target{}, errors.New("url goes with user and pass only; move host, schema and params into it")
	}
	address, err := expandURL(c.url)
	if err != nil {
		return Target{}, err
	}
	target, ok := urlTarget(address)
	if !ok {
		return Target{}, errors.New("url must start with a scheme, such as postgres or clickhouse, then a colon and two slashes")
	}
	if c.user == "" && c.pass == "" {
		return target, nil
	}
	target.Address, err = c.withAccount(address)
	return target, err
}

func (c connection) withAccount(address string) (string, error) {
	u, err := url.Parse(address)
	if err != nil { // whose message quotes the URL
		return "", errors.New("url cannot be read; percent-encode @ / ? # % and spaces in it")
	}
	// The drivers would prefer these options.
	query := u.Query()
	if c.user != "" && (query.Has("user") || query.Has("username")) {
		return "", errors.New("user is given both beside url and among its options; remove one")
	}
	if c.pass != "" && query.Has("password") {
		return "", errors.New("pass is given both beside url and among its options; remove one")
	}
	user, err := expand(c.user)
	if err != nil {
		return "", err
	}
	pass, err := expand(c.pass)
	if err != nil {
		return "", err
	}
	urlPass, _ := u.User.Password()
	user = cmp.Or(user, u.User.Username())
	pass = cmp.Or(pass, urlPass)
	u.User = url.User(user)
	if pass != "" {
		u.User = url.UserPassword(user, pass)
	}
	return u.String(), nil
}
