// Package render puts text before the user: safely, in one style, and to the width of the terminal.
//
// Output is the only way to standard output and standard error. Display is the one progress display.
// The functions in format.go are the only way that a count, a size or a duration is spelt.
// Nothing that goes to a pipe or a file is wrapped, cut short or redrawn.
package render

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// Output is a stream that instep prints to. Names, values and the servers' messages pass through
// it, so it hides passwords, and spells out the characters that a terminal would act on.
type Output struct {
	to      io.Writer
	secrets *strings.Replacer

	mu   sync.Mutex
	held []byte // the start of a character whose rest comes with the next write
}

// NewOutput returns an output that also hides whatever may be a password in the command's arguments.
func NewOutput(to io.Writer, args []string) *Output {
	return &Output{to: to, secrets: secretsIn(args)}
}

// Unfiltered returns the stream itself, for data that a program reads and for a child process.
func (o *Output) Unfiltered() io.Writer { return o.to }

// IsTerminal reports whether a person is reading along.
func (o *Output) IsTerminal() bool {
	f, ok := o.to.(*os.File)
	return ok && IsTerminal(f)
}

// IsTerminal reports whether a file is a terminal.
func IsTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Width is the terminal's number of columns. It is 0 for a pipe, and for a terminal that does not say.
func (o *Output) Width() int {
	width, _ := o.size()
	return width
}

func (o *Output) size() (width, height int) {
	f, ok := o.to.(*os.File)
	if !ok {
		return 0, 0
	}
	width, height, err := term.GetSize(int(f.Fd()))
	if err != nil {
		return 0, 0
	}
	return width, height
}

// JSON prints a value on one line.
func (o *Output) JSON(value any) {
	encoder := json.NewEncoder(o)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // there is nowhere left to report a closed output
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	text := string(o.held) + string(p)
	whole := wholeCharacters(text)
	o.held = []byte(text[whole:])
	if _, err := io.WriteString(o.to, o.filter(text[:whole])); err != nil {
		return 0, err
	}
	return len(p), nil
}

// filter returns a text as it is shown. A text must be filtered before it is wrapped or cut short,
// since a password that is split would not be recognised.
func (o *Output) filter(text string) string {
	return printable(urlPassword.ReplaceAllStringFunc(o.secrets.Replace(text), hidePassword))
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
