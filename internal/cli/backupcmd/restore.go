package backupcmd

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/clickhouse/backup/restore"
	"instep/internal/words"
)

type restoreReport struct {
	restore.Result          // flattened in JSON
	Warnings       []string `json:"warnings"`
}

type restoreCommand struct {
	env   *command.Env
	flags serverFlags
	opts  restore.Options
}

func newRestore(env *command.Env) *cobra.Command {
	c := &restoreCommand{env: env}
	cmd := &cobra.Command{
		Use:   "restore CLICKHOUSE_URL STORE NAME",
		Short: "Restore the URL's database from a backup, or all if it names none",
		Long: `Restore checks every file and finishes each table's mutations in a database of its own,
and only then puts the tables in place. After an interruption, run the same command again.`,
		Example: "  instep backup restore clickhouse://default@localhost /backups monday\n" +
			"  instep backup restore clickhouse://default@localhost/shop /backups monday --tables orders --into shop_monday",
		Args: argsAsInUse,
		RunE: c.run,
	}
	flags := cmd.Flags()
	c.flags.register(flags)
	flags.StringVar(&c.opts.Into, "into", "", "restore to a `database` of another name")
	flags.BoolVar(&c.opts.Replace, "replace", false, "replace the tables that exist, each once its new one is whole")
	flags.BoolVar(&c.opts.KeepFailing, "keep-failing-mutations", false, "put a table in place although one of its mutations fails")
	return cmd
}

func (c *restoreCommand) run(cmd *cobra.Command, args []string) error {
	server, err := c.flags.server(c.env, args[0])
	if err != nil {
		return err
	}
	st, name, err := openStore(args[1:])
	if err != nil {
		return err
	}
	if c.opts.Into == "" && cmd.Flags().Changed("into") {
		return command.Usagef("--into needs the name of a database")
	}
	if err := command.CheckThreads(c.flags.threads); err != nil {
		return err
	}
	progress := newReporter(c.env, "restoring")
	opts := c.opts
	opts.Transfer = progress.options(c.flags.threads)
	opts.Tables = c.flags.tables
	restored, err := restore.Run(cmd.Context(), st, server, name, opts)
	took := progress.close()
	if err != nil {
		return err
	}
	if c.env.JSON {
		c.env.Stdout.JSON(restoreReport{restored, progress.warnings})
		return nil
	}
	c.env.Stdout.Item("", fmt.Sprintf("restored %s to %s in %s: %s, %s, %s%s",
		name, strings.Join(restored.Databases, ", "), render.Duration(took), words.Count(restored.Tables, "table"),
		words.Count(restored.Parts, "part"), render.Size(restored.Bytes), mutationsClause(restored.Mutations, "restored")))
	return nil
}
