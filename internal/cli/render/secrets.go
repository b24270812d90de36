package render

import (
	"regexp"
	"strings"
)

const hidden = "***"

// urlPassword finds the password of any URL, such as one that a server quotes from a file given by mistake.
var urlPassword = regexp.MustCompile(`(://[^\s:/@"]*:)[^\s/@"]+@`)

// hidePassword takes a match of urlPassword. It spares the form that instep's own messages show.
func hidePassword(match string) string {
	if match == "://user:password@" {
		return match
	}
	return urlPassword.ReplaceAllString(match, "${1}"+hidden+"@")
}

// argumentSecrets find what may be a password in an argument, however malformed that is. Each has three
// parts: what comes before it, the password, and what comes after.
var argumentSecrets = []*regexp.Regexp{
	// A URL.
	regexp.MustCompile(`(?s)^[^\s@]*?:/+[^:@]*(:)(.+)(@)`),
	// A Go MySQL DSN, or a URL without its scheme.
	regexp.MustCompile(`(?s)^[^\s:@]*(:)([^/].*)(@)[^\s@]*(?:[(/]|:\d+$)`),
	// An option, with the words that follow it up to the next one.
	regexp.MustCompile(`(?is)^(?:(?:[\w-]+ ?=|\S+://).*?\b)??((?:password|pwd) *= *)('(?:[^'\\]|\\.)*'?|[^\s&]+(?: [^\s=]+(?: |$))*)()`),
}

// secretsIn hides the arguments' passwords wherever a message repeats one that stood in the wrong place.
// Each is known with what stands around it, since a password may be an ordinary word.
func secretsIn(args []string) *strings.Replacer {
	var pairs []string
	for _, arg := range args {
		for _, pattern := range argumentSecrets {
			match := pattern.FindStringSubmatch(arg)
			if match == nil {
				continue
			}
			before := match[1]
			secret := match[2]
			after := match[3]
			for _, spelling := range []string{secret, inQuotes(secret), inQuotes(inQuotes(secret))} {
				pairs = append(pairs, before+spelling+after, before+hidden+after)
			}
			if start, _, split := strings.Cut(secret, ","); split && start != "" { // as a flag that takes a list does
				pairs = append(pairs, before+start, before+hidden)
			}
		}
	}
	return strings.NewReplacer(pairs...)
}

// inQuotes spells a text as it stands between the quotes of a message, or of JSON.
func inQuotes(text string) string {
	return strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text)
}
