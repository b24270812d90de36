package backupcmd

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/clickhouse/backup/store"
	"instep/internal/words"
)

type verifyReport struct {
	OK      bool                 `json:"ok"`
	Backups []store.Verification `json:"backups"`
}

type verifyCommand struct {
	env     *command.Env
	threads int
}

func newVerify(env *command.Env) *cobra.Command {
	c := &verifyCommand{env: env}
	cmd := &cobra.Command{
		Use:     "verify STORE [NAME]",
		Short:   "Read a backup, or all of them, and check every checksum",
		Example: "  instep backup verify /backups monday",
		Args:    argsAsInUse,
		RunE:    c.run,
	}
	registerThreads(cmd.Flags(), &c.threads)
	return cmd
}

func (c *verifyCommand) run(cmd *cobra.Command, args []string) error {
	st, name, err := openStore(args)
	if err != nil {
		return err
	}
	if err := command.CheckThreads(c.threads); err != nil {
		return err
	}
	progress := newReporter(c.env, "verifying")
	verdicts, err := st.Verify(cmd.Context(), name, progress.options(c.threads))
	progress.close()
	if err != nil {
		return err
	}
	ok := !slices.ContainsFunc(verdicts, func(v store.Verification) bool { return len(v.Faults) > 0 })
	if c.env.JSON {
		c.env.Stdout.JSON(verifyReport{ok, verdicts})
	} else {
		printVerdicts(c.env.Stdout, verdicts)
	}
	if !ok {
		fmt.Fprintln(c.env.Stderr, "instep: a backup is damaged\n"+
			"  a later one would share a corrupt part: remove that file, and the next create stores the part again")
	}
	return command.Outcome(ok)
}

func printVerdicts(out *render.Output, verdicts []store.Verification) {
	for _, v := range verdicts {
		if len(v.Faults) == 0 {
			out.Item("ok    ", v.Name+": "+words.Count(v.Parts, "part")+", "+render.Size(v.Bytes))
		}
		for _, fault := range v.Faults {
			out.Item("FAIL  ", v.Name+": "+fault)
		}
	}
}
