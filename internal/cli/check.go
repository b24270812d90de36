package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"instep/internal/check"
	"instep/internal/config"
	"instep/internal/migrate"
)

type checkReport struct {
	OK       bool            `json:"ok"`
	Findings []check.Finding `json:"findings"`
}

func (a *app) checkCommand() *cobra.Command {
	var sql bool
	cmd := &cobra.Command{
		Use:     "check TARGET",
		Short:   "Check the settings and privileges that apply or a pipeline needs",
		Long:    "Check changes nothing. It says what would mend each problem, and exits 1 if one\nof them would stop a rebuild or a copy.",
		Example: "  instep check mysql://deploy@db1/shop\n  instep check mysql://deploy@db1/shop --sql | mysql -h db1 -u root\n  instep check shop.yaml --sql | psql -h db1 -U postgres shop",
		Args:    targetThen(0),
		RunE: func(cmd *cobra.Command, args []string) error {
			if config.IsPipeline(args[0]) {
				p, err := a.readAnyPipeline(args[0], nil, defaultThreads)
				if err != nil {
					return err
				}
				return a.printFindings(append(p.check(cmd.Context()), a.checkForApply(cmd.Context(), p)...), sql)
			}
			return a.onTarget(func(ctx context.Context, db migrate.Database, _ []string) error {
				findings, err := db.Check(ctx)
				if err != nil {
					return err
				}
				return a.printFindings(findings, sql)
			})(cmd, args)
		},
	}
	cmd.Flags().BoolVar(&sql, "sql", false, "print only the SQL that an administrator should run")
	return cmd
}

func (a *app) printFindings(findings []check.Finding, sql bool) error {
	report := checkReport{Findings: findings, OK: !slices.ContainsFunc(findings, func(f check.Finding) bool { return f.Problem != "" && !f.Optional })}
	if a.json {
		printJSON(a.stdout, report)
	} else {
		for _, f := range findings {
			fmt.Fprint(a.stdout, findingText(f, sql))
		}
	}
	if !report.OK {
		return errReported
	}
	return nil
}

// checkForApply reports on the subscribers, and on the source of a pipeline that has no copies.
func (a *app) checkForApply(ctx context.Context, p *pipeline) (findings []check.Finding) {
	server := func(name string, target config.Target) []check.Finding {
		found, err := askSource(ctx, a, &config.Pipeline{Source: target}, func(db migrate.Database) ([]check.Finding, error) { return db.Check(ctx) })
		return orUnchecked(name, found, err)
	}
	if len(p.copies) == 0 {
		findings = server("the source", p.file.Source)
	}
	for i, target := range p.file.Subscribers {
		name := fmt.Sprint("subscriber ", i+1)
		for _, f := range server("it", target) {
			f.Name = name + ": " + f.Name
			if f.SQL != "" { // --sql is for the source
				f.SQL, f.Advice = "", "on "+name+", run "+f.SQL
			}
			findings = append(findings, f)
		}
	}
	return findings
}

func orUnchecked(name string, found []check.Finding, err error) []check.Finding {
	if err != nil {
		return []check.Finding{{Name: name + " can be checked", Problem: err.Error(), Advice: "see that it is up, and that its URL in the pipeline is right"}}
	}
	return found
}

// check reports on the source, as the first copy finds it, and on each copy.
func (p *pipeline) check(ctx context.Context) []check.Finding {
	if len(p.copies) == 0 {
		return nil
	}
	var findings []check.Finding
	add := func(name string, found []check.Finding, err error) {
		findings = append(findings, orUnchecked(name, found, err)...)
	}
	found, err := p.copies[0].checkSource(ctx)
	add("the source", found, err)
	for _, c := range p.copies {
		if err == nil {
			found, err := c.CheckNames(ctx)
			add("the names in "+c.Name, found, err)
		}
		sourceAnswers := err == nil
		found, err := c.checkSink(ctx)
		for i := range found {
			found[i].Name = c.Name + ": " + found[i].Name
		}
		add("copy "+c.Name, found, err)
		if sourceAnswers && err == nil {
			found, err := c.CheckTypes(ctx)
			add("the types in "+c.Name, found, err)
		}
	}
	return findings
}

func findingText(f check.Finding, sql bool) string {
	switch {
	case f.Problem == "" && sql:
		return ""
	case f.Problem == "":
		return "ok    " + f.Name + "\n"
	case sql && f.SQL == "":
		return "-- " + strings.NewReplacer("\n", "\n-- ", "\r", "\n-- ").Replace(f.Problem+": "+f.Advice) + "\n"
	case sql:
		return f.SQL + "\n"
	}
	if strings.Count(f.SQL, "\n") > 1 {
		f.SQL = "instep check --sql prints the statements, for an administrator to run"
	}
	verdict := "FAIL  "
	if f.Optional {
		verdict = "warn  "
	}
	return verdict + f.Name + ": " + f.Problem + "\n        " + f.Remedy() + "\n"
}
