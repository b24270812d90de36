package config

import (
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

// folders are searched in order, under the user's config folder. The last two are smg-live-alter's.
var folders = []string{"instep", "smgla", "smg-live-alter"}

func lookUp(name, file string) (string, error) {
	files := []string{file}
	if file == "" {
		dir, err := os.UserConfigDir()
		if err != nil {
			return "", fmt.Errorf("cannot look for a connections file: %w", err)
		}
		files = nil
		for _, folder := range folders {
			files = append(files, filepath.Join(dir, folder, "connections.yaml"))
		}
	}
	var known []string
	for _, path := range files {
		connections, err := readConnections(path)
		if errors.Is(err, fs.ErrNotExist) && file == "" {
			continue
		} else if err != nil {
			return "", err
		}
		if node, ok := connections[name]; ok {
			address, err := addressOf(&node)
			if err != nil {
				return "", fmt.Errorf("%s: connection %s: %w", path, name, err)
			}
			return address, nil
		}
		known = append(known, fmt.Sprintf("%s has: %s", path, names(connections)))
	}
	name = shown(name)
	if len(known) == 0 {
		return "", fmt.Errorf("no connection is named %s: there is no %s", name, files[0])
	}
	return "", fmt.Errorf("no connection is named %s (%s)", name, strings.Join(known, "; "))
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
	text, err := ReadFile(path, maxConnectionsSize)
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
	return nil, fmt.Errorf("%s: expected each connection's name once, with its user, pass, host and schema indented below it", path)
}

func addressOf(node *yaml.Node) (string, error) {
	var fields map[string]yaml.Node
	if node.Decode(&fields) != nil {
		return "", fmt.Errorf("line %d: expected each of user, pass, host, schema and params at most once", node.Line)
	}
	var user, pass, host, schema string
	var params map[string]string
	for key, value := range fields {
		var err error
		switch text := map[string]*string{"user": &user, "pass": &pass, "host": &host, "schema": &schema}[strings.ToLower(key)]; {
		case text != nil:
			err = value.Decode(text)
		case strings.EqualFold(key, "params"):
			err = value.Decode(&params)
		case !validName.MatchString(key) || node.Style&yaml.FlowStyle != 0 && isNull(&value): // the rest of a value that has a comma
			return "", fmt.Errorf("line %d: unknown key; write key: value, and put a value with special characters in quotes", value.Line)
		default:
			return "", fmt.Errorf("line %d: unknown key %s; the keys are user, pass, host, schema and params", value.Line, key)
		}
		if err != nil {
			return "", fmt.Errorf("line %d: %s has the wrong form; put a value with special characters in quotes", value.Line, key)
		}
	}
	query := url.Values{}
	for key, value := range params {
		query.Set(key, value)
	}
	u := url.URL{Scheme: "mysql", User: url.UserPassword(user, pass), Host: host, Path: "/" + schema,
		RawPath: "/" + strings.ReplaceAll(url.PathEscape(schema), "@", "%40"), RawQuery: query.Encode()}
	return u.String(), nil
}
