package config

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
)

var variable = regexp.MustCompile(`\$\{([A-Za-z_][A-Za-z0-9_]*)\}`)

// expand replaces each ${NAME} with its value in the environment, which is not expanded again.
func expand(text string) (string, error) {
	return substitute(text, func(_, value, _ string) string { return value })
}

// expandURL is expand, but percent-encodes the values that stand in the URL's user:password part.
func expandURL(text string) (string, error) {
	return substitute(text, func(before, value, after string) string {
		const endsAuthority = "/?#"
		_, since, afterScheme := strings.Cut(before, "://")
		until, _, beforeHost := strings.Cut(after, "@")
		if afterScheme && beforeHost && !strings.ContainsAny(since+until, endsAuthority) {
			return strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
		}
		return value
	})
}

// substitute writes what encode returns for each variable. before is expanded already, and after is not.
func substitute(text string, encode func(before, value, after string) string) (string, error) {
	var out strings.Builder
	for {
		start := strings.Index(text, "${")
		if start < 0 {
			return out.String() + text, nil
		}
		match := variable.FindStringSubmatchIndex(text)
		if match == nil || match[0] != start {
			return "", errors.New("${ does not begin a variable\n" +
				"  write ${NAME}, with only letters, digits and _; to mean ${ itself, put the value in a variable")
		}
		name := text[match[2]:match[3]]
		value, set := os.LookupEnv(name)
		if !set {
			return "", fmt.Errorf("the variable %s is not set\n  export it in instep's environment", name)
		}
		out.WriteString(text[:start])
		text = text[match[1]:]
		out.WriteString(encode(out.String(), value, text))
	}
}
