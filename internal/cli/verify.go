package cli

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/replicate"
)

type verifyReport struct {
	OK     bool                `json:"ok"`
	Tables []replicate.Verdict `json:"tables"`
}

func (a *app) verifyCommand() *cobra.Command {
	var copies []string
	var patience time.Duration
	cmd := &cobra.Command{
		Use:   "verify PIPELINE",
		Short: "Compare the copies with the source, value by value",
		Long: "Verify works while the source is being written. It names the rows and columns that\n" +
			"differ, and exits 1 if there are any or if a table could not be compared.",
		Example: "  instep verify shop.yaml --copy analytics",
		Args:    pipelineThen(),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := a.readPipeline(args[0], copies, defaultThreads)
			if err != nil {
				return err
			}
			report := verifyReport{OK: true, Tables: []replicate.Verdict{}}
			var mu sync.Mutex
			err = p.each(func(_ int, c *pipelineCopy) error {
				return c.Verify(cmd.Context(), patience, func(v replicate.Verdict) {
					mu.Lock()
					defer mu.Unlock()
					report.OK, report.Tables = report.OK && v.Result == replicate.Equal, append(report.Tables, v)
					if !a.json {
						printVerdict(a.stdout, v)
					}
				})
			})
			if err != nil {
				return err
			}
			if a.json {
				printJSON(a.stdout, report)
			}
			if !report.OK {
				return errReported
			}
			return nil
		},
	}
	cmd.Flags().StringArrayVar(&copies, "copy", nil, "only the copy of this `name`; repeatable")
	cmd.Flags().DurationVar(&patience, "wait", 5*time.Minute, "how long to wait for a copy to catch up, or for a table's load")
	return cmd
}

func printVerdict(w io.Writer, v replicate.Verdict) {
	fmt.Fprintf(w, "%-10s  %s: %s", v.Result, v.Copy, v.Table)
	if v.Result == replicate.Equal {
		fmt.Fprint(w, ", ", count(int(v.Rows), "row"))
	}
	if v.Unsettled > 0 {
		fmt.Fprintf(w, " (%d changed too often to be compared)", v.Unsettled)
	}
	fmt.Fprintln(w)
	for _, d := range v.Differences {
		switch d.Kind {
		case "missing":
			fmt.Fprintf(w, "    %s: missing from the copy\n", d.Key)
		case "extra":
			fmt.Fprintf(w, "    %s: only in the copy\n", d.Key)
		}
		for _, c := range d.Columns {
			fmt.Fprintf(w, "    %s: %s is %s in the source and %s in the copy\n", d.Key, c.Name, c.Source, c.Copy)
		}
	}
	if v.Why != "" {
		fmt.Fprintln(w, "    "+v.Why)
	}
}
