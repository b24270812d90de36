package pipelinecmd

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/state"
)

func reporterTo(printed *strings.Builder, asJSON, ends bool) *reporter {
	out := render.NewOutput(printed, nil)
	return newReporter(&command.Env{Stdout: out, Stderr: out, JSON: asJSON}, ends)
}

func TestACauseIsPrintedOnce(t *testing.T) {
	const (
		notice = "mirror: public.t: failed; the cause follows at the end, and instep status has it now\n"
		cause  = "mirror: public.t: had failed: it has no key\n"
	)
	failed := progress.Event{Phase: state.Failed, Copy: "mirror", Table: "public.t", Message: "public.t has no key"}
	repeated := errors.New("copy mirror: public.t is not up to date: it has no key")
	clock := regexp.MustCompile(`\d\d:\d\d:\d\d `)
	for name, c := range map[string]struct {
		endless bool
		outcome error
		want    string
	}{
		"the run's error has it": {outcome: repeated, want: notice},
		"the run is interrupted": {outcome: context.Canceled, want: notice + cause},
		"the table recovers":     {want: notice + cause},
		"the run is endless":     {endless: true, outcome: context.Canceled, want: "mirror: public.t has no key\n"},
	} {
		var printed strings.Builder
		r := reporterTo(&printed, false, !c.endless)
		r.observe(failed)
		r.close(c.outcome)
		if got := clock.ReplaceAllString(printed.String(), ""); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestJSONHasEveryMessageAndProgressOnceASecond(t *testing.T) {
	var printed strings.Builder
	r := reporterTo(&printed, true, true)
	start := time.Now()
	for i := range 25 {
		r.observe(progress.Event{Time: start.Add(time.Duration(i) * 100 * time.Millisecond), Copy: "c", Table: "t", Rows: int64(i + 1)})
	}
	r.observe(progress.Event{Time: start.Add(2500 * time.Millisecond), Phase: state.Failed, Copy: "c", Table: "t", Message: "no"})
	r.close(errors.New("t: no"))
	got := regexp.MustCompile(`"(rows|message)":[^,}]+`).FindAllString(printed.String(), -1)
	if want := []string{`"rows":1`, `"rows":11`, `"rows":21`, `"message":"no"`}; !slices.Equal(got, want) {
		t.Errorf("got %s", printed.String())
	}
}
