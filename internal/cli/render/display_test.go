package render

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mattn/go-runewidth"
)

var copying = Meter{Label: "copying public.orders", Done: 50_000, Total: 200_000, Rate: 10_000, ETA: 15 * time.Second}

func TestMeterGivesUpDetailAsRoomRunsOut(t *testing.T) {
	for width, want := range map[int]string{
		120: "copying public.orders [=====-----------------] 50,000 of 200,000 rows, 10,000/s, ETA 15s",
		79:  "copying public.orders [===----------] 50,000 of 200,000 rows, 10,000/s, ETA 15s",
		59:  "copying public.orders [=====-----------------] 25%, ETA 15s",
		39:  "copying public.orders 25%, ETA 15s",
		27:  "…public.orders 25%, ETA 15s",
	} {
		expect(t, copying.line(width), want)
	}
}

func TestMeterFitsEveryWidth(t *testing.T) {
	for _, m := range []Meter{
		copying,
		{Label: "分析: 公開.注文の明細と配送の履歴", Done: 7, Total: 1},
		{Label: "copying t", Done: -1, Total: 10, Waiting: strings.Repeat("a replica lags ", 20)},
		{Label: "uploading", Bytes: true, Done: 1 << 62, Total: 1 << 62, Rate: 1},
		{},
	} {
		for width := 1; width <= 130; width++ {
			if line := m.line(width); runewidth.StringWidth(line) > width {
				t.Fatalf("%q is wider than %d", line, width)
			}
		}
	}
}

func TestMeterInALog(t *testing.T) {
	for want, m := range map[string]Meter{
		"swapping t":                       {Label: "swapping t"},
		"t: 1 of 1 row, 5/s":               {Label: "t", Done: 1, Total: 1, Rate: 5},
		"t: 1 of 2 rows; waiting: paused":  {Label: "t", Done: 1, Total: 2, Rate: 5, Waiting: "paused"},
		"up: 1 MB of 1 GB, 2 kB/s, ETA 3s": {Label: "up", Bytes: true, Done: 1 << 20, Total: 1 << 30, Rate: 2048, ETA: 3 * time.Second},
	} {
		expect(t, m.String(), want)
	}
}

func TestAPipeGetsALineNowAndThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pipe strings.Builder
		d := NewDisplay(NewOutput(&pipe, nil), true)
		began := time.Now()
		for done := range int64(25) {
			d.Update("t", Meter{Label: "t", Done: done, Total: 25})
			time.Sleep(time.Second)
		}
		d.Keep("t")
		d.Close()
		expect(t, pipe.String(), stamp(began.Add(LogEvery))+"t: 10 of 25 rows\n"+stamp(began.Add(2*LogEvery))+"t: 20 of 25 rows\n")
	})
}

// erase matches how bars are taken off the screen: up so many lines, and clear to the end.
var erase = regexp.MustCompile(`\r\x1b\[(\d+)A\x1b\[J`)

// screenAfter plays what was written to a terminal, on which a line that is too long takes several.
func screenAfter(written string, width int) string {
	var lines []string
	erased := erase.FindAllStringSubmatch(written, -1)
	for i, text := range erase.Split(written, -1) {
		for line := range strings.Lines(text) {
			lines = append(lines, strings.Split(runewidth.Wrap(strings.TrimSuffix(line, "\n"), width), "\n")...)
		}
		if i < len(erased) {
			up, _ := strconv.Atoi(erased[i][1])
			lines = lines[:len(lines)-up]
		}
	}
	return strings.Join(lines, "\n")
}

func TestBarsLeaveOnlyMessagesAndWhatIsKept(t *testing.T) {
	for _, width := range []int{40, 60, 120} {
		t.Run(strconv.Itoa(width), func(t *testing.T) {
			t.Parallel()
			screen := newTerminal(t, width)
			d := NewDisplay(screen.out, true)
			d.Print("before")
			d.Update("kept", Meter{Label: copying.Label})
			d.Update("gone", Meter{Label: "odd\nname\t\x1b[2J", Total: 9, Waiting: strings.Repeat("a long reason ", 20)})
			d.Print("meanwhile \x1b[2J")
			d.Update("kept", copying)
			d.End("gone")
			d.Keep("kept")
			d.Update("last", copying)
			d.Print("after")
			d.Close()
			time.Sleep(2 * redrawAfter) // the frame that is due must draw nothing
			expect(t, screenAfter(screen.close(), width), "before\nmeanwhile \\u001b[2J\n"+copying.line(width-1)+"\nafter")
		})
	}
}

func TestBarsStayOnTheScreen(t *testing.T) {
	screen := newTerminal(t, 80)
	d := NewDisplay(screen.out, true)
	for i := range 2 * terminalHeight {
		d.Update(strconv.Itoa(i), copying)
	}
	d.redraw()
	d.Close()
	if got := strings.Count(screenAfter(erase.Split(screen.close(), 2)[0], 80), copying.Label); got != terminalHeight-1 {
		t.Errorf("%d bars were drawn", got)
	}
}
