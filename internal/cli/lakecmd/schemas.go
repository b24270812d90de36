package lakecmd

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/lake/evolution"
	"instep/internal/lake/values"
)

type schemaReport struct {
	Version int            `json:"version"`
	Time    time.Time      `json:"time"`
	Columns []columnReport `json:"columns"`
	Key     []string       `json:"key"`
	Changes []string       `json:"changes"`
}

type columnReport struct {
	Name    string `json:"name"`
	Type    string `json:"type"`
	NotNull bool   `json:"not_null"`
	Field   int    `json:"field_id"`
}

func schemaOf(s *evolution.Schema) schemaReport {
	described := schemaReport{Version: s.Version, Time: s.Time, Key: s.KeyNames(), Changes: []string{}}
	for _, c := range s.Columns {
		described.Columns = append(described.Columns, columnReport{c.Name, values.TypeName(c.Type), c.NotNull, c.Field})
	}
	return described
}

type schemasCommand struct {
	env   *command.Env
	lakes *opener
}

func newSchemas(env *command.Env, lakes *opener) *cobra.Command {
	c := &schemasCommand{env: env, lakes: lakes}
	return &cobra.Command{
		Use:   "schemas LAKE TABLE",
		Short: "List the versions of a table's schema, and what changed between them",
		Args:  lakeThen(1, 1),
		RunE:  c.run,
	}
}

func (c *schemasCommand) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	l, err := c.lakes.open(ctx, args[0], reading)
	if err != nil {
		return err
	}
	defer l.Close()
	t, err := lastTableNamed(ctx, l, args[1], c.env.Stderr)
	if err != nil {
		return err
	}
	var reports []schemaReport
	for i, s := range t.Schemas {
		report := schemaOf(s)
		if i > 0 {
			report.Changes = s.Changes(t.Schemas[i-1])
		}
		reports = append(reports, report)
	}
	if c.env.JSON {
		c.env.Stdout.JSON(reports)
		return nil
	}
	for i, s := range reports {
		c.env.Stdout.Item("", fmt.Sprintf("version %d, %s: %s", s.Version, s.Time.Format(snapshotTime), t.Schemas[i]))
		for _, change := range s.Changes {
			c.env.Stdout.Item("  ", change)
		}
	}
	return nil
}
