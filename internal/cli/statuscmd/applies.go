package statuscmd

import (
	"fmt"
	"io"

	"instep/internal/cli/applycmd"
	"instep/internal/cli/render"
	"instep/internal/engine"
	"instep/internal/migrate"
	"instep/internal/words"
)

type applyStatus struct {
	State            string   `json:"state"` // running, interrupted or stopped
	Tables           []string `json:"tables"`
	Holder           string   `json:"holder"`
	Statements       int      `json:"statements"`
	Done             int      `json:"statements_done"`
	Held             bool     `json:"held"`
	Paused           bool     `json:"paused"`
	Failure          string   `json:"failure,omitempty"`
	migrate.Progress          // flattened in JSON

	subject string
}

// interrupted is the state of an apply that is unfinished and has no process.
const interrupted = "interrupted"

func appliesOf(runs []*migrate.Run) []applyStatus {
	applies := []applyStatus{}
	for _, run := range runs {
		applies = append(applies, statusOf(run))
	}
	return applies
}

func statusOf(run *migrate.Run) applyStatus {
	s := applyStatus{
		State:      string(run.Status),
		Tables:     append([]string{}, run.Tables...),
		Holder:     run.Holder,
		Statements: run.Statements,
		Done:       run.Position.Done,
		Held:       run.Controls.Hold == migrate.Held,
		Paused:     run.Controls.Paused,
		Failure:    run.Failure,
		Progress:   run.Progress,
		subject:    run.Subject(),
	}
	switch {
	case run.Status == migrate.Stopped:
		s.Phase = migrate.Failed
	case !run.Alive:
		s.State = interrupted
		s.Rate = 0
		s.ETA = 0
		s.Throttled = ""
	}
	return s
}

func printApplies(out *render.Output, applies []applyStatus) {
	if len(applies) == 0 {
		fmt.Fprintln(out, "no apply is in progress")
	}
	for _, s := range applies {
		out.Item("", fmt.Sprintf("%s: %s at statement %d of %d (%s)", s.subject, s.State, min(s.Done+1, s.Statements), s.Statements, s.Holder))
		for _, line := range s.details() {
			out.Item("  ", line)
		}
	}
}

func (s applyStatus) details() []string {
	lines := []string{s.Failure}
	if s.Failure == "" {
		meter := applycmd.Meter(s.Progress)
		if s.Throttled != "" { // which gets a line of its own
			meter.Waiting = ""
			meter.Rate = 0
		}
		lines = []string{meter.String()}
	}
	if s.Throttled != "" {
		lines = append(lines, "waiting: "+s.Throttled)
	} else if s.Paused {
		lines = append(lines, "paused until instep resume")
	}
	if s.Held && s.Phase != migrate.Holding {
		lines = append(lines, "it will wait for instep cutover")
	}
	if s.State == interrupted {
		lines = append(lines, "run the same command again to resume, or instep abort to give up")
	}
	return lines
}

func printMutations(w io.Writer, mutations []engine.Mutation) {
	for _, m := range mutations {
		fmt.Fprintf(w, "%s: mutation %s, %s\n", m.Table, m.ID, migrate.Abridge(m.Command))
		fmt.Fprintf(w, "  %s of %s, %s left\n", words.Number(m.Rows), words.Count(m.Total, "row"), words.Count(m.PartsLeft, "part"))
		if m.Failure != "" {
			fmt.Fprintf(w, "  stuck: %s\n  fix the cause, or end it with: %s\n", m.Failure, m.Kill())
		}
	}
}
