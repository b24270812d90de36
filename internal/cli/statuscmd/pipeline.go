package statuscmd

import (
	"context"
	"fmt"
	"strings"
	"time"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/engine"
	"instep/internal/migrate"
	"instep/internal/replicate"
	"instep/internal/replicate/state"
	"instep/internal/words"
)

type pipelineReport struct {
	OK       bool               `json:"ok"`
	Problems []string           `json:"problems"`
	Copies   []replicate.Status `json:"copies"`
	Applies  []applyStatus      `json:"applies"`
}

func (c *statusCommand) ofPipeline(ctx context.Context, path string) error {
	p, err := c.env.Pipeline(path)
	if err != nil {
		return err
	}
	copies, err := p.Copies(nil, 1)
	if err != nil {
		return command.Usage(err)
	}
	// The account of a copy may lack the right to read the journal, so that alone is no problem.
	runs, journalErr := runsOn(ctx, p)
	if journalErr != nil && len(copies) == 0 {
		return journalErr
	}
	report := pipelineReport{Problems: []string{}, Copies: make([]replicate.Status, len(copies)), Applies: appliesOf(runs)}
	copiesErr := engine.EachCopy(copies, func(i int, one *replicate.Copy) (err error) {
		report.Copies[i], err = one.Status(ctx)
		return err
	})
	if copiesErr != nil {
		report.Problems = strings.Split(copiesErr.Error(), "\n")
	}
	if journalErr != nil && !repeats(copiesErr, journalErr) {
		fmt.Fprintln(c.env.Stderr, "applies are not shown:", journalErr)
	}
	for _, status := range report.Copies {
		report.Problems = append(report.Problems, c.limits.problems(status)...)
	}
	report.OK = len(report.Problems) == 0
	if c.env.JSON {
		c.env.Stdout.JSON(report)
	} else {
		report.print(c.env.Stdout)
	}
	return command.Outcome(report.OK)
}

// repeats reports whether one error says all that another does.
func repeats(err, other error) bool {
	return err != nil && strings.Contains(err.Error(), other.Error())
}

// runsOn returns the unfinished applies on a pipeline's source.
func runsOn(ctx context.Context, p *engine.Pipeline) ([]*migrate.Run, error) {
	open, err := p.Database()
	if err != nil {
		return nil, command.Usage(err)
	}
	db, err := open(ctx)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	runs, err := migrate.Runs(ctx, db)
	if err != nil {
		return nil, err
	}
	return runs, nil
}

// limits are --max-lag and --max-retained. Each is nil unless it is given.
type limits struct {
	lag      *time.Duration
	retained *int64
}

// problems lists a copy's failed tables, and the limits that it is past.
func (l limits) problems(c replicate.Status) []string {
	var problems []string
	for _, t := range c.Tables {
		if t.State == state.Failed {
			problems = append(problems, fmt.Sprintf("%s has failed in copy %s", t.Name, c.Name))
		}
	}
	if l.lag != nil {
		problems = append(problems, lagProblems(c, *l.lag)...)
	}
	if l.retained != nil && c.Retained > *l.retained {
		problems = append(problems, fmt.Sprintf("the source retains %s of log for copy %s, more than --max-retained %s",
			render.Size(c.Retained), c.Name, render.Size(*l.retained)))
	}
	return problems
}

func lagProblems(c replicate.Status, most time.Duration) []string {
	var problems []string
	if c.State == "new" || c.State == "detached" {
		problems = append(problems, fmt.Sprintf("copy %s is %s, and does not follow the source", c.Name, c.State))
	} else if c.Lag > most.Seconds() {
		problems = append(problems, fmt.Sprintf("copy %s lags by %s, more than --max-lag %s", c.Name, render.Seconds(c.Lag), most))
	}
	for _, t := range c.Tables {
		if t.StaleFor > most.Seconds() {
			problems = append(problems, fmt.Sprintf("%s has been stale in copy %s for %s, more than --max-lag %s",
				t.Name, c.Name, render.Seconds(t.StaleFor), most))
		}
	}
	return problems
}

func (r pipelineReport) print(out *render.Output) {
	for _, c := range r.Copies {
		printCopy(out, c)
	}
	if len(r.Applies) > 0 || len(r.Copies) == 0 {
		printApplies(out, r.Applies)
	}
	for _, problem := range r.Problems {
		if strings.TrimLeft(problem, " \t") != problem { // a further line of the error above
			out.Item("      ", strings.TrimSpace(problem))
		} else {
			out.Item("FAIL  ", problem)
		}
	}
}

func printCopy(out *render.Output, c replicate.Status) {
	summary := c.State
	if c.Position != "" {
		summary += fmt.Sprintf(" at %s, lag %s, %s behind", c.Position, render.Seconds(c.Lag), render.Size(c.Behind))
	}
	if c.Retained > 0 {
		summary += ", " + render.Size(c.Retained) + " of log retained"
	}
	out.Item(c.Name+": ", summary)
	if c.Holder != "" {
		out.Item("  fed by ", c.Holder)
	}
	for _, t := range c.Tables {
		out.Item(fmt.Sprintf("  %-9s  ", t.State), tableText(t))
	}
	for _, d := range c.Dropped {
		out.Item("  dropped    ", fmt.Sprintf("%s, kept as %s until %s", d.Name, d.KeptAs, d.Until.Format(time.RFC3339)))
	}
}

func tableText(t replicate.TableStatus) string {
	if !t.Stale {
		return t.Name
	}
	text := t.Name + ", stale for " + render.Seconds(t.StaleFor)
	if t.Rows > 0 {
		text += ", " + words.Number(t.Rows) + " of about " + words.Count(max(t.Rows, t.Total), "row")
	}
	return text + ": " + t.Why
}
