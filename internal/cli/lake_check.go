package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"instep/internal/config"
	"instep/internal/lake"
	lakesink "instep/internal/lake/sink"
	"instep/internal/replicate"
)

type lakeCheckReport struct {
	OK       bool          `json:"ok"`
	Findings []lakeFinding `json:"findings"`
}

type lakeFinding struct {
	// Name is a table's, or a copy's.
	Name    string `json:"name"`
	Problem string `json:"problem,omitempty"`
	Note    string `json:"note,omitempty"`
}

func (r *lakeCheckReport) add(name, note string, problem error) {
	f := lakeFinding{Name: name, Note: note}
	if problem != nil {
		f.Problem = problem.Error()
		f.Note = ""
		r.OK = false
	}
	r.Findings = append(r.Findings, f)
}

func (a *lakeApp) checkCommand() *cobra.Command {
	var against string
	cmd := &cobra.Command{
		Use:   "check LAKE",
		Short: "Check that this instep can open every table, and follow a pipeline's source",
		Long: "Check writes nothing, so a new release can be tried beside the one that is running.\n" +
			"It lists every fault, and exits 1 if there is one.",
		Example: "  instep lake check /var/lib/lake --against shop.yaml",
		Args:    lakeThen(0, 0),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			ctx, report := cmd.Context(), lakeCheckReport{OK: true, Findings: []lakeFinding{}}
			var file *config.Pipeline
			if cmd.Flags().Changed("against") {
				file, err = config.ReadPipeline(against)
				if err != nil {
					return usageError{err}
				}
			}
			return a.onLake(ctx, args[0], reading, func(l *lake.Lake) error {
				tables, err := l.Tables(ctx)
				if err != nil {
					return err
				}
				for _, t := range tables {
					report.addTable(ctx, t)
				}
				if file != nil {
					if err := a.checkAgainst(ctx, l, tables, file, &report); err != nil {
						return err
					}
				}
				return errors.Join(ctx.Err(), a.printLakeCheck(report))
			})
		},
	}
	cmd.Flags().StringVar(&against, "against", "", "also check that each table can take its present schema in this `pipeline`'s source")
	return cmd
}

func (r *lakeCheckReport) addTable(ctx context.Context, t *lake.Table) {
	if t.Foreign() {
		r.add(t.Name.String(), errors.Unwrap(t.Err).Error(), nil)
		return
	}
	faults := t.Faults(ctx)
	for _, fault := range faults {
		r.add(t.Name.String(), "", fault)
	}
	if len(faults) > 0 {
		return
	}
	note := fmt.Sprintf("version %d, %s", t.Schema().Version, count(int(t.Current().Rows()), "row"))
	if t.Moved() {
		note += "; it has been moved, and other engines cannot read it until a run or instep lake compact has written to it"
	}
	r.add(t.Name.String(), note, nil)
}

// checkAgainst takes the copies that have written to this lake, wherever it was then, or are to.
func (a *lakeApp) checkAgainst(ctx context.Context, l *lake.Lake, tables []*lake.Table, file *config.Pipeline, report *lakeCheckReport) error {
	owners, err := l.Catalog.Owners(ctx)
	if err != nil {
		return err
	}
	found := false
	for _, c := range slices.DeleteFunc(slices.Clone(file.Copies), func(c config.Copy) bool { return !isLake(c) }) {
		built, err := a.buildCopy(file, c, 1)
		if err != nil {
			return usageError{err}
		}
		settings, _ := lakeConfig(file, c) // it has just been built
		if !slices.Contains(owners, settings.Owner) && settings.Location.String() != l.At.String() {
			continue
		}
		found, settings.Location = true, l.At
		built.Sink = func(ctx context.Context) (replicate.Sink, error) { return lakesink.Open(ctx, settings) }
		prospects, err := built.Prospects(ctx)
		if err != nil {
			report.add("copy "+c.Name, "", err)
		}
		for _, p := range prospects {
			note, err := lakesink.Rehearse(tables, settings.Owner, p)
			report.add(p.Table.Name.String()+" against the source", note, err)
		}
	}
	if !found {
		return usageError{fmt.Errorf("the pipeline %s has no copy in %s", file.Name, l.At)}
	}
	return nil
}

func (a *lakeApp) printLakeCheck(report lakeCheckReport) error {
	if a.json {
		printJSON(a.stdout, report)
	} else {
		for _, f := range report.Findings {
			verdict := "ok    "
			if f.Problem != "" {
				verdict = "FAIL  "
			}
			fmt.Fprintln(a.stdout, verdict+strings.TrimSuffix(f.Name+": "+f.Note+strings.ReplaceAll(f.Problem, "\n", "\n      "), ": "))
		}
	}
	if !report.OK {
		return errReported
	}
	return nil
}
