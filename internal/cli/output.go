package cli

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// output is where all that instep prints goes. Names, values and the servers' messages pass through
// it, so it hides passwords, and spells out the characters that a terminal would act on.
type output struct {
	to      io.Writer
	secrets *strings.Replacer

	mu   sync.Mutex
	held []byte // the start of a character whose rest comes with the next write
}

func newOutput(to io.Writer, args []string) *output {
	return &output{to: to, secrets: secretsIn(args)}
}

// through gives an output like this one that writes elsewhere, as to a display of progress bars.
func (o *output) through(to io.Writer) *output { return &output{to: to, secrets: o.secrets} }

// unfiltered gives the file behind an output: for data that a program reads, and for what draws on a terminal.
func unfiltered(w io.Writer) io.Writer {
	if o, ok := w.(*output); ok {
		return o.to
	}
	return w
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	text := string(o.held) + string(p)
	whole := wholeCharacters(text)
	o.held = []byte(text[whole:])
	shown := urlPassword.ReplaceAllStringFunc(o.secrets.Replace(text[:whole]), hidePassword)
	if _, err := io.WriteString(o.to, printable(shown)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// wholeCharacters returns the length of a text without a last character that is cut short.
func wholeCharacters(text string) int {
	for at := max(0, len(text)-utf8.UTFMax+1); at < len(text); at++ {
		if !utf8.FullRuneInString(text[at:]) {
			return at
		}
	}
	return len(text)
}

// printable writes control characters as JSON does, so JSON keeps its meaning. Tabs and line ends stay.
func printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, text[0])
		case r == '\n' || r == '\t' || strings.HasPrefix(text, "\r\n"):
			out.WriteRune(r)
		case unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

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
