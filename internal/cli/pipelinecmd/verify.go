package pipelinecmd

import (
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/engine"
	"instep/internal/replicate"
	"instep/internal/replicate/verify"
	"instep/internal/words"
)

type verifyReport struct {
	OK     bool             `json:"ok"`
	Tables []verify.Verdict `json:"tables"`
}

type verifyCommand struct {
	env  *command.Env
	only []string
	wait time.Duration
}

// Verify returns instep verify.
func Verify(env *command.Env) *cobra.Command {
	c := &verifyCommand{env: env}
	cmd := &cobra.Command{
		Use:   "verify PIPELINE",
		Short: "Compare the copies with the source, value by value",
		Long: "Verify works while the source is being written. It names the rows and columns that\n" +
			"differ, and exits 1 if there are any or if a table could not be compared.",
		Example: "  instep verify shop.yaml --copy analytics",
		Args:    pipelineThen(),
		RunE:    c.run,
	}
	registerCopy(cmd.Flags(), &c.only)
	cmd.Flags().DurationVar(&c.wait, "wait", 5*time.Minute, "how long to wait for a copy to catch up, or for a table's load")
	return cmd
}

func (c *verifyCommand) run(cmd *cobra.Command, args []string) error {
	copies, err := readCopies(c.env, args[0], c.only, command.DefaultThreads)
	if err != nil {
		return err
	}
	report := verifyReport{OK: true, Tables: []verify.Verdict{}}
	var mu sync.Mutex
	add := func(v verify.Verdict) {
		mu.Lock()
		defer mu.Unlock()
		report.OK = report.OK && v.Result == verify.Equal
		report.Tables = append(report.Tables, v)
		if !c.env.JSON {
			printVerdict(c.env.Stdout, v)
		}
	}
	err = engine.EachCopy(copies, func(_ int, one *replicate.Copy) error { return one.Verify(cmd.Context(), c.wait, add) })
	if err != nil {
		return err
	}
	if c.env.JSON {
		c.env.Stdout.JSON(report)
	}
	return command.Outcome(report.OK)
}

func printVerdict(out *render.Output, v verify.Verdict) {
	summary := v.Copy + ": " + v.Table
	if v.Result == verify.Equal {
		summary += ", " + words.Count(v.Rows, "row")
	}
	if v.Changing > 0 {
		summary += " (" + words.Number(int64(v.Changing)) + " changed too often to be compared)"
	}
	out.Item(fmt.Sprintf("%-10s  ", v.Result), summary)
	for _, d := range v.Differences {
		switch d.Kind {
		case "missing":
			fmt.Fprintf(out, "    %s: missing from the copy\n", d.Key)
		case "extra":
			fmt.Fprintf(out, "    %s: only in the copy\n", d.Key)
		}
		for _, c := range d.Columns {
			fmt.Fprintf(out, "    %s: %s is %s in the source and %s in the copy\n", d.Key, c.Name, c.Source, c.Copy)
		}
	}
	if v.Why != "" {
		out.Item("    ", v.Why)
	}
}
