package lakecmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/engine"
	"instep/internal/lake"
	"instep/internal/lake/sink"
	"instep/internal/replicate/contract"
	"instep/internal/words"
)

type checkCommand struct {
	env     *command.Env
	lakes   *opener
	against string
}

func newCheck(env *command.Env, lakes *opener) *cobra.Command {
	c := &checkCommand{env: env, lakes: lakes}
	cmd := &cobra.Command{
		Use:   "check LAKE",
		Short: "Check that this instep can open every table, and follow a pipeline's source",
		Long: "Check writes nothing, so a new release can be tried beside the one that is running.\n" +
			"It lists every fault, and exits 1 if there is one.",
		Example: "  instep lake check /var/lib/lake --against shop.yaml",
		Args:    lakeThen(0, 0),
		RunE:    c.run,
	}
	cmd.Flags().StringVar(&c.against, "against", "", "also check that each table can take its present schema in this `pipeline`'s source")
	return cmd
}

func (c *checkCommand) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	var pipeline *engine.Pipeline
	if cmd.Flags().Changed("against") {
		var err error
		pipeline, err = c.env.Pipeline(c.against)
		if err != nil {
			return err
		}
	}
	l, err := c.lakes.open(ctx, args[0], reading)
	if err != nil {
		return err
	}
	defer l.Close()
	tables, err := l.Tables(ctx)
	if err != nil {
		return err
	}
	report := checkReport{OK: true, Findings: []finding{}}
	for _, t := range tables {
		report.addTable(ctx, t)
	}
	if pipeline != nil {
		if err := report.addPipeline(ctx, l, tables, pipeline); err != nil {
			return err
		}
	}
	if c.env.JSON {
		c.env.Stdout.JSON(report)
	} else {
		report.print(c.env.Stdout)
	}
	if !report.OK {
		return command.ErrReported
	}
	return ctx.Err()
}

type checkReport struct {
	OK       bool      `json:"ok"`
	Findings []finding `json:"findings"`
}

type finding struct {
	// Name is a table's, or a copy's.
	Name    string `json:"name"`
	Problem string `json:"problem,omitempty"`
	Note    string `json:"note,omitempty"`
}

func (r *checkReport) add(name, note string, problem error) {
	f := finding{Name: name, Note: note}
	if problem != nil {
		f.Problem = problem.Error()
		f.Note = ""
		r.OK = false
	}
	r.Findings = append(r.Findings, f)
}

func (r *checkReport) addTable(ctx context.Context, t *lake.Table) {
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
	rows := t.Current().Rows()
	note := fmt.Sprintf("version %d, %d %s", t.Schema().Version, rows, words.Plural(rows, "row")) // JSON has it too, so in plain digits
	if t.Moved() {
		note += "; it has been moved, and other engines cannot read it until a run or instep lake compact has written to it"
	}
	r.add(t.Name.String(), note, nil)
}

// addPipeline checks the copies that have written to this lake, wherever it was then, or are to.
func (r *checkReport) addPipeline(ctx context.Context, l *lake.Lake, tables []*lake.Table, p *engine.Pipeline) error {
	owners, err := l.Catalog.Owners(ctx)
	if err != nil {
		return err
	}
	found := false
	for _, c := range p.Lakes() {
		feeder, settings, err := p.LakeCopy(c)
		if err != nil {
			return command.Usage(err)
		}
		if !slices.Contains(owners, settings.Owner) && settings.Location.String() != l.At.String() {
			continue
		}
		found = true
		settings.Location = l.At
		feeder.Sink = func(ctx context.Context) (contract.Sink, error) { return sink.Open(ctx, settings) }
		previews, err := feeder.Preview(ctx)
		if err != nil {
			r.add("copy "+c.Name, "", err)
		}
		for _, preview := range previews {
			note, err := sink.Rehearse(tables, settings.Owner, preview)
			r.add(preview.Table.Name.String()+" against the source", note, err)
		}
	}
	if !found {
		return command.Usagef("the pipeline %s has no copy in %s", p.File.Name, l.At)
	}
	return nil
}

func (r *checkReport) print(out *render.Output) {
	for _, f := range r.Findings {
		switch {
		case f.Problem != "":
			for i, line := range strings.Split(f.Name+": "+f.Problem, "\n") {
				if i == 0 {
					out.Item("FAIL  ", line)
				} else {
					out.Item("      ", line)
				}
			}
		case f.Note != "":
			out.Item("ok    ", f.Name+": "+f.Note)
		default:
			out.Item("ok    ", f.Name)
		}
	}
}
