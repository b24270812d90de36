package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"unicode"

	"github.com/creack/pty"
)

func FuzzOutput(f *testing.F) {
	f.Add("a\x1b[2J\u009b\u202e\r\xff é\r\n", uint8(5))
	f.Fuzz(func(t *testing.T, text string, cut uint8) {
		var printed strings.Builder
		at := min(int(cut), len(text))
		out := NewOutput(&printed, nil)
		fmt.Fprint(out, text[:at])
		fmt.Fprint(out, text[at:])
		steers := func(r rune) bool { return r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) }
		if strings.ContainsFunc(strings.ReplaceAll(printed.String(), "\r\n", "\n"), steers) {
			t.Fatalf("it is printed as %q", printed.String())
		}
		text = strings.ToValidUTF8(text, "")
		if strings.Contains(text, "://") {
			return
		}
		printed.Reset()
		NewOutput(&printed, nil).JSON(text)
		var read string
		if err := json.Unmarshal([]byte(printed.String()), &read); err != nil || read != text {
			t.Fatalf("JSON does not keep its meaning: %s", printed.String())
		}
	})
}

const terminalHeight = 30

// terminal is a pseudo-terminal, and all that has been written to it.
type terminal struct {
	out     *Output
	tty     *os.File
	written chan string
}

func newTerminal(t *testing.T, width int, args ...string) *terminal {
	t.Helper()
	screen, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { screen.Close() })
	if err := pty.Setsize(screen, &pty.Winsize{Cols: uint16(width), Rows: terminalHeight}); err != nil {
		t.Fatal(err)
	}
	written := make(chan string, 1)
	go func() {
		all, _ := io.ReadAll(screen) // which ends with an error once the tty is closed
		written <- strings.ReplaceAll(string(all), "\r\n", "\n")
	}()
	return &terminal{out: NewOutput(tty, args), tty: tty, written: written}
}

func (t *terminal) close() string {
	t.tty.Close()
	return <-t.written
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestItemsWrapOnlyOnATerminal(t *testing.T) {
	const text = "the server would block reads and writes meanwhile"
	narrow := newTerminal(t, 40)
	narrow.out.Item("  method  ", text)
	expect(t, narrow.close(), "  method  the server would block reads\n          and writes meanwhile\n")

	var pipe strings.Builder
	NewOutput(&pipe, nil).Item("  method  ", text)
	expect(t, pipe.String(), "  method  "+text+"\n")
}

func TestAnErrorWrapsButForItsWayOut(t *testing.T) {
	narrow := newTerminal(t, 32)
	narrow.out.Error(errors.New("the table public.orders has failed\n  run instep resync shop.yaml public.orders"))
	expect(t, narrow.close(), "instep: the table public.orders\n        has failed\n  run instep resync shop.yaml public.orders\n")
}

func TestWrappingShowsNoPassword(t *testing.T) {
	const address = "mysql://user:correct horse battery staple@host/db"
	narrow := newTerminal(t, 30, address)
	narrow.out.Item("FAIL  ", "cannot read "+address)
	expect(t, narrow.close(), "FAIL  cannot read\n      mysql://user:***@host/db\n")
}

func TestTablesBecomeBlocksWhereTheyDoNotFit(t *testing.T) {
	const columns = "TABLE        ROWS   FED BY\n日本語.t     1,000  shop/analytics\npublic.tags  1      -\n"
	const blocks = "TABLE   日本語.t\nROWS    1,000\nFED BY  shop/analytics\n\nTABLE   public.tags\nROWS    1\nFED BY  -\n"
	for width, want := range map[int]string{0: columns, 34: columns, 33: blocks} {
		screen := newTerminal(t, width)
		screen.out.Table([]string{"TABLE", "ROWS", "FED BY"}, [][]string{{"日本語.t", "1,000", "shop/analytics"}, {"public.tags", "1", ""}})
		expect(t, screen.close(), want)
	}
}
