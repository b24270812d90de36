// Package config turns what a user names on the command line into addresses and text.
package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Target is a server to work on.
type Target struct {
	// Scheme says what kind of server it is, as in a URL.
	Scheme string
	// Address is its URL or DSN. It may hold a password, so it must never be shown.
	Address string
}

// keywordForm matches the start of libpq's other form of address: host=db1 dbname=shop.
var keywordForm = regexp.MustCompile(`^\s*[A-Za-z_]+\s*=`)

// Resolve reads a URL, libpq's key=value form, a Go MySQL DSN, or a name from a connections file.
// If connections is empty the usual places are searched.
func Resolve(target, connections string) (Target, error) {
	scheme, _, isURL := strings.Cut(target, "://")
	switch {
	case target == "":
		return Target{}, errors.New("the target is empty")
	case keywordForm.MatchString(target):
		return Target{"postgres", target}, nil
	case isURL && !strings.ContainsAny(scheme, ":@/("):
		return Target{strings.ToLower(scheme), target}, nil
	case strings.ContainsAny(target, "@/("):
		return Target{"mysql", target}, nil
	}
	address, err := lookUp(target, connections)
	if err != nil {
		return Target{}, fmt.Errorf("%w\n  a target is a URL, a DSN such as user:password@(host)/database, or a name in a connections file", err)
	}
	return Target{"mysql", address}, nil
}
