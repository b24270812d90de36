package cli

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/migrate"
	"instep/internal/replicate"
)

type pipelineReport struct {
	OK       bool               `json:"ok"`
	Problems []string           `json:"problems"`
	Copies   []replicate.Status `json:"copies"`
	statusReport
}

// statusLimits are those of the flags. Only a flag that is given counts.
type statusLimits struct {
	lag      time.Duration
	retained byteSize
}

func (a *app) pipelineStatus(cmd *cobra.Command, path string, limits statusLimits) error {
	p, err := a.readAnyPipeline(path, nil, 1)
	if err != nil {
		return err
	}
	runs, err := askSource(cmd.Context(), a, p.file, func(db migrate.Database) ([]*migrate.Run, error) { return migrate.Runs(cmd.Context(), db) })
	if err != nil && len(p.copies) == 0 {
		return err
	} else if err != nil { // the account of a copy need not read the journal
		runs = nil
		fmt.Fprintln(a.stderr, "applies are not shown:", err)
	}
	report := pipelineReport{Problems: []string{}, Copies: make([]replicate.Status, len(p.copies)), statusReport: reportOf(runs)}
	if err := p.each(func(i int, c *pipelineCopy) (err error) {
		report.Copies[i], err = c.Status(cmd.Context())
		return err
	}); err != nil {
		report.Problems = strings.Split(err.Error(), "\n")
	}
	for _, c := range report.Copies {
		for _, t := range c.Tables {
			if t.State == replicate.Failed {
				report.Problems = append(report.Problems, fmt.Sprintf("%s has failed in copy %s", t.Name, c.Name))
			}
		}
		if cmd.Flags().Changed("max-lag") {
			report.Problems = append(report.Problems, lagProblems(c, limits.lag)...)
		}
		if cmd.Flags().Changed("max-retained") && c.Retained > int64(limits.retained) {
			report.Problems = append(report.Problems, fmt.Sprintf("the source retains %s of log for copy %s, more than --max-retained %s", byteSize(c.Retained), c.Name, limits.retained))
		}
	}
	report.OK = len(report.Problems) == 0
	if a.json {
		printJSON(a.stdout, report)
	} else {
		for _, c := range report.Copies {
			printCopy(a.stdout, c)
		}
		if len(runs) > 0 || len(p.copies) == 0 {
			printStatus(a.stdout, report.statusReport)
		}
		for _, problem := range report.Problems {
			fmt.Fprintln(a.stdout, "FAIL  "+problem)
		}
	}
	if !report.OK {
		return errReported
	}
	return nil
}

func age(seconds float64) time.Duration {
	return time.Duration(seconds * float64(time.Second)).Round(100 * time.Millisecond)
}

func lagProblems(c replicate.Status, most time.Duration) []string {
	var problems []string
	if c.State == "new" || c.State == "detached" {
		problems = append(problems, fmt.Sprintf("copy %s is %s, and does not follow the source", c.Name, c.State))
	} else if c.Lag > most.Seconds() {
		problems = append(problems, fmt.Sprintf("copy %s lags by %s, more than --max-lag %s", c.Name, age(c.Lag), most))
	}
	for _, t := range c.Tables {
		if t.StaleFor > most.Seconds() {
			problems = append(problems, fmt.Sprintf("%s has been stale in copy %s for %s, more than --max-lag %s", t.Name, c.Name, age(t.StaleFor), most))
		}
	}
	return problems
}

func printCopy(w io.Writer, c replicate.Status) {
	fmt.Fprintf(w, "%s: %s", c.Name, c.State)
	if c.Position != "" {
		fmt.Fprintf(w, " at %s, lag %s, %s behind", c.Position, age(c.Lag), byteSize(c.Behind))
	}
	if c.Retained > 0 {
		fmt.Fprintf(w, ", %s of log retained", byteSize(c.Retained))
	}
	fmt.Fprintln(w)
	if c.Holder != "" {
		fmt.Fprintln(w, "  fed by "+c.Holder)
	}
	for _, t := range c.Tables {
		fmt.Fprintf(w, "  %-9s  %s", t.State, t.Name)
		if t.Stale {
			fmt.Fprintf(w, ", stale for %s", age(t.StaleFor))
			if t.Rows > 0 {
				fmt.Fprintf(w, ", %s of about %s rows", grouped(t.Rows), grouped(max(t.Rows, t.Total)))
			}
			fmt.Fprint(w, ": ", t.Why)
		}
		fmt.Fprintln(w)
	}
	for _, d := range c.Dropped {
		fmt.Fprintf(w, "  %-9s  %s, kept as %s until %s\n", "dropped", d.Name, d.KeptAs, d.Until.Format(time.RFC3339))
	}
}

// byteSize is a flag such as 512MB. Its units are powers of 1024, as in Postgres.
type byteSize int64

var sizeUnits = []string{"B", "kB", "MB", "GB", "TB"}

func (b *byteSize) Type() string { return "size" }

func (b byteSize) String() string {
	if b == 0 {
		return "0"
	}
	value, unit := float64(b), 0
	for ; value >= 1024 && unit < len(sizeUnits)-1; unit++ {
		value /= 1024
	}
	return strconv.FormatFloat(math.Round(value*10)/10, 'f', -1, 64) + " " + sizeUnits[unit]
}

func (b *byteSize) Set(text string) error {
	number := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(text), "ib"), "b")
	scale := 1.0
	for i, unit := range "kmgt" {
		if rest, ok := strings.CutSuffix(number, string(unit)); ok {
			number, scale = rest, math.Pow(1024, float64(i+1))
			break
		}
	}
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	value *= scale
	if err != nil || !(value >= 0 && value < 1<<62) {
		return errors.New("expected a size such as 512MB or 10GB")
	}
	*b = byteSize(value)
	return nil
}
