package backupcmd

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/clickhouse/backup/create"
	"instep/internal/words"
)

type createReport struct {
	create.Result          // flattened in JSON
	Warnings      []string `json:"warnings"`
}

type createCommand struct {
	env          *command.Env
	flags        serverFlags
	opts         create.Options
	checkColumns bool
}

func newCreate(env *command.Env) *cobra.Command {
	c := &createCommand{env: env}
	cmd := &cobra.Command{
		Use:   "create CLICKHOUSE_URL STORE NAME",
		Short: "Back up the URL's database, or all if it names none",
		Long: `Create freezes each table with hard links, while merges and mutations go on, and uploads
the parts that the store lacks. After an interruption the same command carries on.`,
		Example: "  instep backup create clickhouse://default@localhost/shop /backups monday\n" +
			"  instep backup create clickhouse://default@localhost s3://backups/ch1 monday --tables 'shop.*,!*_tmp'",
		Args: argsAsInUse,
		RunE: c.run,
	}
	flags := cmd.Flags()
	c.flags.register(flags)
	flags.StringSliceVar(&c.opts.Partitions, "partitions", nil, "only these `partitions`, by id or by value; repeatable")
	flags.BoolVar(&c.opts.SchemaOnly, "schema-only", false, "only the definitions")
	flags.BoolVar(&c.checkColumns, "check-parts-columns", true,
		"refuse parts whose column types differ from the table's, unless a mutation explains it")
	flags.BoolVar(&c.opts.SkipColumnCheck, "skip-check-parts-columns", false, "save such parts as they are")
	flags.DurationVar(&c.opts.MutationWait, "wait-for-mutations", 10*time.Minute,
		"how long to wait for a mutation that a restore could not repeat exactly, or that may hold a key")
	flags.BoolVar(&c.opts.SaveInexact, "save-inexact-mutations", false, "save such a mutation as it is")
	return cmd
}

func (c *createCommand) run(cmd *cobra.Command, args []string) error {
	server, err := c.flags.server(c.env, args[0])
	if err != nil {
		return err
	}
	st, name, err := openStore(args[1:])
	if err != nil {
		return err
	}
	if c.opts.SchemaOnly && len(c.opts.Partitions) > 0 {
		return command.Usagef("--schema-only and --partitions cannot be combined")
	}
	if err := command.CheckThreads(c.flags.threads); err != nil {
		return err
	}
	progress := newReporter(c.env, "uploading")
	opts := c.opts
	opts.Transfer = progress.options(c.flags.threads)
	opts.Tables = c.flags.tables
	opts.SkipColumnCheck = opts.SkipColumnCheck || !c.checkColumns
	created, err := create.Run(cmd.Context(), st, server, name, opts)
	took := progress.close()
	if err != nil {
		return err
	}
	if c.env.JSON {
		c.env.Stdout.JSON(createReport{created, progress.warnings})
		return nil
	}
	c.env.Stdout.Item("", fmt.Sprintf("created %s in %s: %s, %s, %s, of which %s new%s",
		name, render.Duration(took), words.Count(created.Tables, "table"), words.Count(created.Parts, "part"),
		render.Size(created.Bytes), render.Size(created.Added), mutationsClause(created.Mutations, "pending")))
	return nil
}
