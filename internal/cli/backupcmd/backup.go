// Package backupcmd has instep backup and its subcommands.
package backupcmd

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"instep/internal/cli/command"
	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/store"
	"instep/internal/engine"
	"instep/internal/words"
)

// Command returns instep backup.
func Command(env *command.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Back up ClickHouse databases, and restore them exactly",
		Long: `A backup holds each table's parts and the mutations that they have yet to get, so a
restore equals the original as it is once those finish. Parts that a store already
has are not stored again.

A STORE is a folder, file:///folder or s3://bucket/prefix. A CLICKHOUSE_URL may also be
the name of a connection. Create and restore need the
server's files: run them on its host, as its user or as root.`,
		Example: `  instep backup create  clickhouse://default@localhost/shop /backups monday
  instep backup restore clickhouse://default@localhost /backups monday --into shop_monday
  instep backup prune   /backups --keep 7`,
	}
	return command.Group(cmd, newCreate(env), newRestore(env), newList(env), newVerify(env), newDelete(env), newPrune(env))
}

// argsAsInUse accepts the arguments that a command's usage line has. One in brackets may be left out.
func argsAsInUse(cmd *cobra.Command, args []string) error {
	words := strings.Fields(cmd.Use)[1:]
	if len(args) > len(words) || len(args) < len(words)-strings.Count(cmd.Use, "[") {
		return fmt.Errorf("%s takes %s", cmd.Name(), strings.Join(words, " "))
	}
	return nil
}

// openStore reads STORE [NAME].
func openStore(args []string) (st *store.Store, name string, err error) {
	st, err = store.Open(args[0])
	if err != nil {
		return nil, "", command.Usage(err)
	}
	if len(args) == 1 {
		return st, "", nil
	}
	if err := store.CheckName(args[1]); err != nil {
		return nil, "", command.Usage(err)
	}
	return st, args[1], nil
}

// serverFlags are the flags that create and restore share.
type serverFlags struct {
	dataPaths, tables []string
	threads           int
}

func (f *serverFlags) register(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.tables, "tables", nil,
		"only the tables that match a `glob`, as table or database.table; !glob leaves some out; repeatable")
	flags.StringArrayVar(&f.dataPaths, "data-path", nil,
		"the `folder` that holds the server's data on this host; DISK=FOLDER or SERVER_PATH=FOLDER for others; repeatable")
	registerThreads(flags, &f.threads)
}

func registerThreads(flags *pflag.FlagSet, threads *int) {
	flags.IntVar(threads, "threads", command.DefaultThreads, "how many files are moved at once")
}

// server reads CLICKHOUSE_URL.
func (f *serverFlags) server(env *command.Env, arg string) (host.Server, error) {
	target, err := env.Connections.Resolve(arg)
	if err != nil {
		return host.Server{}, command.Usage(err)
	}
	if !engine.IsClickHouse(target) {
		return host.Server{}, command.Usagef("the first argument must be a clickhouse:// URL, or the name of a connection to one")
	}
	address, err := clickhouse.ParseAddress(target.Address)
	if err != nil {
		return host.Server{}, command.Usage(err)
	}
	return host.Server{Address: address, DataPaths: f.dataPaths, Trace: env.Trace()}, nil
}

func mutationsClause(n int, state string) string {
	if n == 0 {
		return ""
	}
	return "; " + words.Count(n, "mutation") + " " + state
}
