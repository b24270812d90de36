package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Target is a server or a store to work on.
type Target struct {
	// Scheme says what kind it is, as in a URL. It is in lower case, and postgresql is given as postgres.
	Scheme string
	// Address is its URL or DSN. It may hold a password, so it must never be shown.
	Address string
}

// The schemes of the addresses that are no URLs.
const (
	keywordScheme = "postgres" // libpq's host=db1 dbname=shop
	dsnScheme     = "mysql"    // the Go driver's user:password@(host)/database, and a connection that has no url
)

var (
	keywordForm = regexp.MustCompile(`^\s*[A-Za-z_]+\s*=`)
	urlForm     = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)
)

// Resolve reads a URL, libpq's key=value form, a Go MySQL DSN, or the name of a connection.
func (c Connections) Resolve(text string) (Target, error) {
	scheme, _, isURL := strings.Cut(text, "://")
	switch {
	case text == "":
		return Target{}, errors.New("the target is empty")
	case keywordForm.MatchString(text):
		return Target{keywordScheme, text}, nil
	case isURL && !strings.ContainsAny(scheme, ":@/("):
		return Target{canonicalScheme(scheme), text}, nil
	case strings.ContainsAny(text, "@/("):
		return Target{dsnScheme, text}, nil
	}
	target, err := c.lookUp(text)
	if _, unknown := errors.AsType[unknownName](err); unknown {
		return Target{}, fmt.Errorf("%w\n  a target is a URL, a DSN such as user:password@(host)/database, or a name in a connections file", err)
	}
	return target, err
}

// urlTarget reads an address that begins with a scheme.
func urlTarget(address string) (_ Target, ok bool) {
	match := urlForm.FindStringSubmatch(address)
	if match == nil {
		return Target{}, false
	}
	return Target{canonicalScheme(match[1]), address}, true
}

func canonicalScheme(scheme string) string {
	if strings.EqualFold(scheme, "postgresql") {
		return keywordScheme
	}
	return strings.ToLower(scheme)
}
