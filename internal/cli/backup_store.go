package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/clickhouse/backup"
)

type backupList []backup.Summary

type backupVerifyReport struct {
	OK      bool             `json:"ok"`
	Backups []backup.Verdict `json:"backups"`
}

func (a *app) backupListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list STORE [NAME]",
		Short:   "List a store's backups, oldest first",
		Example: "  instep backup list /backups",
		Args:    wordsOfUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			store, name, err := openStore(args)
			if err != nil {
				return err
			}
			list, err := store.List(cmd.Context())
			list = slices.DeleteFunc(list, func(s backup.Summary) bool { return name != "" && s.Name != name })
			switch {
			case err != nil:
				return err
			case len(list) == 0 && name != "":
				return fmt.Errorf("%s has no backup %s", store, name)
			case a.json:
				printJSON(a.stdout, backupList(list))
				return nil
			case len(list) == 0:
				fmt.Fprintf(a.stderr, "%s has no backups\n", store)
				return nil
			}
			return a.printBackups(list)
		},
	}
}

func (a *app) printBackups(list []backup.Summary) error {
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tCREATED (UTC)\tSTATE\tTABLES\tPARTS\tSIZE\tDATABASES")
	for _, s := range list {
		holds := "-\t-\t-\t" + s.Problem
		if s.State == backup.Complete {
			holds = fmt.Sprintf("%d\t%d\t%s\t%s", s.Tables, s.Parts, byteCount(s.Bytes), strings.Join(s.Databases, ", "))
		}
		if s.Partial {
			holds += " (not all rows)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", s.Name, s.Created.Format(time.DateTime), s.State, holds)
	}
	return table.Flush()
}

func (a *app) backupVerifyCommand() *cobra.Command {
	var threads int
	cmd := &cobra.Command{
		Use:     "verify STORE [NAME]",
		Short:   "Read a backup, or all of them, and check every checksum",
		Example: "  instep backup verify /backups monday",
		Args:    wordsOfUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			store, name, err := openStore(args)
			if err != nil {
				return err
			}
			meter, err := a.newByteMeter("verifying", threads)
			if err != nil {
				return err
			}
			verdicts, err := store.Verify(cmd.Context(), name, meter.Options)
			meter.finish()
			if err != nil {
				return err
			}
			ok := !slices.ContainsFunc(verdicts, func(v backup.Verdict) bool { return len(v.Faults) > 0 })
			if a.json {
				printJSON(a.stdout, backupVerifyReport{ok, verdicts})
			} else {
				a.printVerdicts(verdicts)
			}
			if !ok {
				fmt.Fprintln(a.stderr, "instep: a backup is damaged\n  a later one would share a corrupt part: remove that file, and the next create stores the part again")
				return errReported
			}
			return nil
		},
	}
	registerBackupThreads(cmd, &threads)
	return cmd
}

func (a *app) printVerdicts(verdicts []backup.Verdict) {
	for _, v := range verdicts {
		if len(v.Faults) == 0 {
			fmt.Fprintf(a.stdout, "ok    %s: %s, %s\n", v.Name, count(v.Parts, "part"), byteCount(v.Bytes))
		}
		for _, fault := range v.Faults {
			fmt.Fprintf(a.stdout, "FAIL  %s: %s\n", v.Name, fault)
		}
	}
}

func (a *app) backupDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "delete STORE NAME",
		Short:   "Remove a backup, and the parts that no other needs",
		Example: "  instep backup delete /backups monday",
		Args:    wordsOfUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			store, name, err := openStore(args)
			if err != nil {
				return err
			}
			return a.printRemoval(store.Delete(cmd.Context(), name))
		},
	}
}

func (a *app) backupPruneCommand() *cobra.Command {
	var opts backup.PruneOptions
	cmd := &cobra.Command{
		Use:     "prune STORE",
		Short:   "Remove all but the newest backups of each database",
		Long:    "Prune removes a backup once each of its databases is in --keep newer ones that hold at\nleast as much of it. It is safe beside a running create, and also removes a backup that\nhas been incomplete for a day.",
		Example: "  instep backup prune /backups --keep 7",
		Args:    wordsOfUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			store, _, err := openStore(args)
			if err != nil {
				return err
			}
			if opts.Keep < 1 {
				return usageError{errors.New("--keep must say how many backups stay: 1 or more")}
			}
			return a.printRemoval(store.Prune(cmd.Context(), opts))
		},
	}
	cmd.Flags().IntVar(&opts.Keep, "keep", 0, "how many backups of each database stay")
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "say what would be removed, and change nothing")
	return cmd
}

func (a *app) printRemoval(removal backup.Removal, err error) error {
	names := cmp.Or(strings.Join(removal.Backups, ", "), "no backup")
	switch {
	case err != nil:
		return err
	case a.json:
		printJSON(a.stdout, removal)
	case removal.DryRun:
		fmt.Fprintf(a.stdout, "would remove %s; would free %s\n", names, byteCount(removal.Freed))
	default:
		fmt.Fprintf(a.stdout, "removed %s; freed %s\n", names, byteCount(removal.Freed))
	}
	return nil
}
