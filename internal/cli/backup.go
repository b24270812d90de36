package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup"
)

type createReport struct {
	backup.Created
	Warnings []string `json:"warnings"`
}

type restoreReport struct {
	backup.Restored
	Warnings []string `json:"warnings"`
}

func (a *app) backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Back up ClickHouse databases, and restore them exactly",
		Long: `A backup holds each table's parts and the mutations that they have yet to get, so a
restore equals the original as it is once those finish. Parts that a store already
has are not stored again.

A STORE is a folder, file:///folder or s3://bucket/prefix. Create and restore need the
server's files: run them on its host, as its user or as root.`,
		Example: `  instep backup create  clickhouse://default@localhost/shop /backups monday
  instep backup restore clickhouse://default@localhost /backups monday --into shop_monday
  instep backup prune   /backups --keep 7`,
		// Cobra's own message would quote the argument, which may be an address with a password.
		Args: func(*cobra.Command, []string) error {
			return errors.New("backup must be followed by create, restore, list, verify, delete or prune")
		},
		Run: func(*cobra.Command, []string) {},
	}
	cmd.AddCommand(a.backupCreateCommand(), a.backupRestoreCommand(), a.backupListCommand(), a.backupVerifyCommand(), a.backupDeleteCommand(), a.backupPruneCommand())
	return cmd
}

// wordsOfUse accepts the arguments that a command's usage line has. One in brackets may be left out.
func wordsOfUse(cmd *cobra.Command, args []string) error {
	words := strings.Fields(cmd.Use)[1:]
	if len(args) > len(words) || len(args) < len(words)-strings.Count(cmd.Use, "[") {
		return fmt.Errorf("%s takes %s", cmd.Name(), strings.Join(words, " "))
	}
	return nil
}

// openStore reads STORE [NAME].
func openStore(args []string) (store *backup.Store, name string, err error) {
	store, err = backup.OpenStore(args[0])
	if err == nil && len(args) > 1 {
		name, err = args[1], backup.CheckName(args[1])
	}
	if err != nil {
		return nil, "", usageError{err}
	}
	return store, name, nil
}

// serverFlags are the flags that create and restore share.
type serverFlags struct {
	dataPaths, tables []string
	threads           int
}

func (f *serverFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&f.tables, "tables", nil, "only the tables that match a `glob`, as table or database.table; !glob leaves some out; repeatable")
	cmd.Flags().StringArrayVar(&f.dataPaths, "data-path", nil, "the `folder` that holds the server's data on this host; DISK=FOLDER or SERVER_PATH=FOLDER for others; repeatable")
	registerBackupThreads(cmd, &f.threads)
}

func registerBackupThreads(cmd *cobra.Command, threads *int) {
	cmd.Flags().IntVar(threads, "threads", 4, "how many files are moved at once")
}

// backupServer reads CLICKHOUSE_URL STORE NAME.
func (a *app) backupServer(f *serverFlags, args []string) (server backup.Server, store *backup.Store, name string, err error) {
	server = backup.Server{DataPaths: f.dataPaths, Trace: a.trace()}
	if !strings.HasPrefix(strings.ToLower(args[0]), "clickhouse://") {
		return server, nil, "", usageError{errors.New("the first argument must be a clickhouse:// URL")}
	}
	server.Address, err = clickhouse.ParseAddress(args[0])
	if err != nil {
		return server, nil, "", usageError{err}
	}
	store, name, err = openStore(args[1:])
	return server, store, name, err
}

func (a *app) backupCreateCommand() *cobra.Command {
	var flags serverFlags
	var opts backup.CreateOptions
	var check bool
	cmd := &cobra.Command{
		Use:   "create CLICKHOUSE_URL STORE NAME",
		Short: "Back up the URL's database, or all if it names none",
		Long: `Create freezes each table with hard links, while merges and mutations go on, and uploads
the parts that the store lacks. After an interruption the same command carries on.`,
		Example: "  instep backup create clickhouse://default@localhost/shop /backups monday\n" +
			"  instep backup create clickhouse://default@localhost s3://backups/ch1 monday --tables 'shop.*,!*_tmp'",
		Args: wordsOfUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			server, store, name, err := a.backupServer(&flags, args)
			if err != nil {
				return err
			}
			if opts.SchemaOnly && len(opts.Partitions) > 0 {
				return usageError{errors.New("--schema-only and --partitions cannot be combined")}
			}
			meter, err := a.newByteMeter("uploading", flags.threads)
			if err != nil {
				return err
			}
			opts.Options, opts.Tables, opts.SkipColumnCheck = meter.Options, flags.tables, opts.SkipColumnCheck || !check
			created, err := store.Create(cmd.Context(), server, name, opts)
			switch took := meter.finish(); {
			case err != nil:
				return err
			case a.json:
				printJSON(a.stdout, createReport{created, meter.warnings})
			default:
				fmt.Fprintf(a.stdout, "created %s in %s: %s, %s, %s, of which %s new%s\n", name, took, count(created.Tables, "table"), count(created.Parts, "part"),
					byteCount(created.Bytes), byteCount(created.Added), mutationsClause(created.Mutations, "pending"))
			}
			return nil
		},
	}
	flags.register(cmd)
	cmd.Flags().StringSliceVar(&opts.Partitions, "partitions", nil, "only these `partitions`, by id or by value; repeatable")
	cmd.Flags().BoolVar(&opts.SchemaOnly, "schema-only", false, "only the definitions")
	cmd.Flags().BoolVar(&check, "check-parts-columns", true, "refuse parts whose column types differ from the table's, unless a mutation explains it")
	cmd.Flags().BoolVar(&opts.SkipColumnCheck, "skip-check-parts-columns", false, "save such parts as they are")
	cmd.Flags().DurationVar(&opts.MutationWait, "wait-for-mutations", 10*time.Minute, "how long to wait for a mutation that a restore could not repeat exactly, or that may hold a key")
	cmd.Flags().BoolVar(&opts.SaveInexact, "save-inexact-mutations", false, "save such a mutation as it is")
	return cmd
}

func mutationsClause(n int, state string) string {
	if n == 0 {
		return ""
	}
	return "; " + count(n, "mutation") + " " + state
}

func (a *app) backupRestoreCommand() *cobra.Command {
	var flags serverFlags
	var opts backup.RestoreOptions
	cmd := &cobra.Command{
		Use:   "restore CLICKHOUSE_URL STORE NAME",
		Short: "Restore the URL's database from a backup, or all if it names none",
		Long: `Restore checks every file and finishes each table's mutations in a database of its own,
and only then puts the tables in place. After an interruption, run the same command again.`,
		Example: "  instep backup restore clickhouse://default@localhost /backups monday\n" +
			"  instep backup restore clickhouse://default@localhost/shop /backups monday --tables orders --into shop_monday",
		Args: wordsOfUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			server, store, name, err := a.backupServer(&flags, args)
			if err != nil {
				return err
			}
			if opts.Into == "" && cmd.Flags().Changed("into") {
				return usageError{errors.New("--into needs the name of a database")}
			}
			meter, err := a.newByteMeter("restoring", flags.threads)
			if err != nil {
				return err
			}
			opts.Options, opts.Tables = meter.Options, flags.tables
			restored, err := store.Restore(cmd.Context(), server, name, opts)
			switch took := meter.finish(); {
			case err != nil:
				return err
			case a.json:
				printJSON(a.stdout, restoreReport{restored, meter.warnings})
			default:
				fmt.Fprintf(a.stdout, "restored %s to %s in %s: %s, %s, %s%s\n", name, strings.Join(restored.Databases, ", "), took,
					count(restored.Tables, "table"), count(restored.Parts, "part"), byteCount(restored.Bytes), mutationsClause(restored.Mutations, "restored"))
			}
			return nil
		},
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&opts.Into, "into", "", "restore to a `database` of another name")
	cmd.Flags().BoolVar(&opts.Replace, "replace", false, "replace the tables that exist, each once its new one is whole")
	cmd.Flags().BoolVar(&opts.KeepFailing, "keep-failing-mutations", false, "put a table in place although one of its mutations fails")
	return cmd
}
