package cli

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"instep/internal/cli/applycmd"
	"instep/internal/cli/backupcmd"
	"instep/internal/cli/command"
	"instep/internal/cli/lakecmd"
	"instep/internal/cli/pipelinecmd"
	"instep/internal/cli/statuscmd"
)

// version is set by the linker in a release build.
var version string

func init() { cobra.EnableCommandSorting = false } // help lists commands in the order of their use

const about = `instep changes the schema of a live database without downtime, and keeps its copies
right through any schema change. Both resume wherever they were stopped.

It alters %s; MariaDB is mysql://. It copies from %s, to %s.

A TARGET is a URL such as postgres://user:password@host/database, a Go MySQL DSN
(user:password@(host)/database), libpq's "host=HOST dbname=DATABASE", a name in the
connections file, or a PIPELINE. A PIPELINE is a YAML file that names a source and its copies.

Exit status: 0 done; 1 failed, refused or interrupted; 2 wrong usage or config.`

func rootCommand(env *command.Env) *cobra.Command {
	engines := env.Registry
	root := &cobra.Command{
		Use:   "instep",
		Short: "Change the schema of a live database without downtime, and keep its copies right",
		Long:  fmt.Sprintf(about, engines.DatabaseSchemes(), engines.SourceSchemes(), engines.SinkSchemes()),
		Example: `  instep check mysql://root@db1/shop
  instep plan  mysql://root@db1/shop -e 'ALTER TABLE orders MODIFY total DECIMAL(12,2)'
  instep apply mysql://root@db1/shop change.sql
  instep run   shop.yaml`,
		Version:       versionText(),
		SilenceUsage:  true,
		SilenceErrors: true,
		Args:          unknownCommand,
		Run:           func(*cobra.Command, []string) {}, // cobra checks the arguments only of a command that can run

		SuggestionsMinimumDistance: 2,
	}
	root.SetFlagErrorFunc(withoutValue)
	root.SetOut(env.Stdout)
	root.SetErr(env.Stderr)
	root.SetHelpFunc(func(cmd *cobra.Command, _ []string) { printHelp(env.Stdout, cmd) })
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		printHelp(env.Stdout, cmd)
		return nil
	})
	flags := root.PersistentFlags()
	flags.StringVarP(&env.Connections.File, "connections", "c", "",
		"the `file` that holds named connections (default: instep/connections.yaml in your config folder)")
	flags.BoolVarP(&env.Verbose, "verbose", "v", false, "log every query")
	flags.BoolVar(&env.JSON, "json", false, "print JSON")

	addGroup(root, "Change a schema", applycmd.Plan(env), applycmd.Apply(env), applycmd.Exec(env))
	addGroup(root, "Steer an apply", applycmd.Pause(env), applycmd.Resume(env), applycmd.Cutover(env), applycmd.Abort(env))
	addGroup(root, "Keep copies", pipelinecmd.Run(env), pipelinecmd.Verify(env), pipelinecmd.Resync(env), pipelinecmd.Detach(env))
	addGroup(root, "Inspect a server or a pipeline", statuscmd.Check(env), statuscmd.Status(env))
	addGroup(root, "Look after lakes and backups", lakecmd.Command(env), backupcmd.Command(env))
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// unknownCommand stands in for cobra's own message, which would quote what may be an address with a password.
func unknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("a command is needed")
	}
	if strings.ContainsAny(args[0], ":@/=") {
		return errors.New("a command must come before the target, as in: instep apply TARGET")
	}
	if similar := root.SuggestionsFor(args[0]); len(similar) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %s?", args[0], similar[0])
	}
	return fmt.Errorf("unknown command %q", args[0])
}

// withoutValue keeps what follows an unknown letter out of its message, since mysql takes a password as -pSECRET.
func withoutValue(_ *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() != "" {
		return fmt.Errorf("unknown flag: -%s", unknown.GetSpecifiedName())
	}
	return err
}

func versionText() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}
