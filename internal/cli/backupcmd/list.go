package backupcmd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/clickhouse/backup/store"
	"instep/internal/words"
)

func newList(env *command.Env) *cobra.Command {
	return &cobra.Command{
		Use:     "list STORE [NAME]",
		Short:   "List a store's backups, oldest first",
		Example: "  instep backup list /backups",
		Args:    argsAsInUse,
		RunE:    func(cmd *cobra.Command, args []string) error { return list(cmd.Context(), env, args) },
	}
}

func list(ctx context.Context, env *command.Env, args []string) error {
	st, name, err := openStore(args)
	if err != nil {
		return err
	}
	backups, err := st.List(ctx)
	if err != nil {
		return err
	}
	backups = slices.DeleteFunc(backups, func(s store.Summary) bool { return name != "" && s.Name != name })
	switch {
	case len(backups) == 0 && name != "":
		return fmt.Errorf("%s has no backup %s", st, name)
	case env.JSON:
		env.Stdout.JSON(backups)
	case len(backups) == 0:
		fmt.Fprintf(env.Stderr, "%s has no backups\n", st)
	default:
		printBackups(env.Stdout, backups)
	}
	return nil
}

func printBackups(out *render.Output, backups []store.Summary) {
	var rows [][]string
	for _, s := range backups {
		figures := []string{"", "", ""}
		contents := s.Problem
		if s.State == store.Complete {
			figures = []string{words.Number(int64(s.Tables)), words.Number(int64(s.Parts)), render.Size(s.Bytes)}
			contents = strings.Join(s.Databases, ", ")
		}
		if s.Partial {
			contents += " (not all rows)"
		}
		rows = append(rows, slices.Concat([]string{s.Name, s.Created.Format(time.DateTime), string(s.State)}, figures, []string{contents}))
	}
	out.Table([]string{"NAME", "CREATED (UTC)", "STATE", "TABLES", "PARTS", "SIZE", "DATABASES"}, rows)
}
