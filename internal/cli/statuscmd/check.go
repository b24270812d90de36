package statuscmd

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"instep/internal/check"
	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/config"
	"instep/internal/words"
)

type checkReport struct {
	OK       bool            `json:"ok"`
	Findings []check.Finding `json:"findings"`
}

type checkCommand struct {
	env *command.Env
	sql bool
}

// Check returns instep check.
func Check(env *command.Env) *cobra.Command {
	c := &checkCommand{env: env}
	cmd := &cobra.Command{
		Use:   "check TARGET",
		Short: "Check the settings and privileges that apply or a pipeline needs",
		Long:  "Check changes nothing. It says what would fix each problem, and exits 1 if one of them would stop a rebuild or a copy.",
		Example: `  instep check mysql://deploy@db1/shop
  instep check mysql://deploy@db1/shop --sql | mysql -h db1 -u root
  instep check shop.yaml --sql | psql -h db1 -U postgres shop`,
		Args: command.TargetThen(0),
		RunE: c.run,
	}
	cmd.Flags().BoolVar(&c.sql, "sql", false, "print only the SQL that an administrator should run")
	return cmd
}

func (c *checkCommand) run(cmd *cobra.Command, args []string) error {
	findings, err := c.find(cmd.Context(), args[0])
	if err != nil {
		return err
	}
	ok := !slices.ContainsFunc(findings, check.Finding.Fails)
	switch {
	case c.env.JSON:
		c.env.Stdout.JSON(checkReport{OK: ok, Findings: findings})
	case c.sql:
		printSQL(c.env.Stdout, findings)
	default:
		printFindings(c.env.Stdout, findings)
	}
	return command.Outcome(ok)
}

func (c *checkCommand) find(ctx context.Context, target string) ([]check.Finding, error) {
	if config.IsPipeline(target) {
		p, err := c.env.Pipeline(target)
		if err != nil {
			return nil, err
		}
		findings, err := p.Check(ctx, command.DefaultThreads)
		return findings, command.Usage(err)
	}
	db, err := c.env.Connect(ctx, target)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	return db.Check(ctx)
}

// printSQL prints a script, in which what SQL cannot fix is a comment.
func printSQL(w io.Writer, findings []check.Finding) {
	comment := strings.NewReplacer("\n", "\n-- ", "\r", "\n-- ")
	for _, f := range findings {
		switch {
		case f.Problem == "":
		case f.SQL == "":
			fmt.Fprintln(w, "-- "+comment.Replace(describe(f)+": "+f.Advice))
		default:
			fmt.Fprintln(w, f.SQL)
		}
	}
}

func printFindings(out *render.Output, findings []check.Finding) {
	for _, f := range findings {
		if f.Problem == "" {
			out.Item("ok    ", f.Name)
			continue
		}
		verdict := "warn  "
		if f.Fails() {
			verdict = "FAIL  "
		}
		out.Item(verdict, describe(f))
		printRemedy(out, f)
	}
}

// describe names a finding and its problem.
func describe(f check.Finding) string {
	return f.Name + ": " + words.It(strings.TrimPrefix(f.Name, "table "), f.Problem)
}

func printRemedy(out *render.Output, f check.Finding) {
	const indent = "        "
	switch {
	case f.SQL == "":
		out.Item(indent, f.Advice)
	case strings.Count(f.SQL, "\n") > 1:
		f.SQL = "instep check --sql prints the statements, for an administrator to run"
		out.Item(indent, f.Remedy())
	default:
		fmt.Fprintln(out, indent+f.Remedy()) // not wrapped, since it is there to be copied
	}
}
