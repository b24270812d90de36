package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"instep/internal/config"
	"instep/internal/lake"
	"instep/internal/schema"
)

type lakeDocument interface {
	[]lakeTable | []lakeSchema | []lakeSnapshot | appendReport | evolveReport | []compactReport | []expireReport | lakeCheckReport
}

// lakeApp holds what the lake's commands share.
type lakeApp struct {
	*app
	catalog  string
	readOnly bool
}

func (a *app) lakeCommand() *cobra.Command {
	l := &lakeApp{app: a}
	cmd := &cobra.Command{
		Use:   "lake",
		Short: "Read, write and look after the tables of an Iceberg lake",
		Long: "A LAKE is a folder, file:///folder, s3://bucket/prefix with --catalog, or a pipeline\n" +
			"file that has one lake among its copies. A TABLE is namespace.table.",
		Example: "  instep lake tables ./lake\n  instep lake scan ./lake public.orders --as-of 2025-01-31T12:00:00Z",
		Args: func(*cobra.Command, []string) error {
			return errors.New("a command is needed: tables, schemas, history, scan, append, evolve, compact, expire or check")
		},
		Run: func(*cobra.Command, []string) {},
	}
	flags := cmd.PersistentFlags()
	flags.StringVar(&l.catalog, "catalog", "", "the `URL` of the lake's catalog in Postgres (default: $INSTEP_CATALOG, or else the one in its folder)")
	flags.BoolVar(&l.readOnly, "read-only", false, "refuse every write, as the commands that read always do")
	cmd.AddCommand(l.tablesCommand(), l.schemasCommand(), l.historyCommand(), l.scanCommand(), l.appendCommand(), l.evolveCommand(),
		l.compactCommand(), l.expireCommand(), l.checkCommand())
	return cmd
}

// lakeThen accepts a lake, and from least to most further arguments, of which the first is a table.
func lakeThen(least, most int) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return errors.New("a lake is needed")
		case len(args)-1 < least:
			return errors.New("a table is needed, as namespace.table")
		case len(args)-1 > most:
			return errors.New("too many arguments")
		}
		return nil
	}
}

func (a *lakeApp) locate(arg string) (lake.Location, error) {
	if !config.IsPipeline(arg) {
		return lake.Locate(arg, cmp.Or(a.catalog, os.Getenv("INSTEP_CATALOG")), "")
	}
	file, err := config.ReadPipeline(arg)
	if err != nil {
		return lake.Location{}, err
	}
	lakes := slices.DeleteFunc(file.Copies, func(c config.Copy) bool { return !isLake(c) })
	if len(lakes) != 1 {
		return lake.Location{}, fmt.Errorf("%s has %s; give the lake's folder or URL instead", arg, count(len(lakes), "lake"))
	}
	return lake.Locate(lakes[0].Target.Address, cmp.Or(a.catalog, lakes[0].Catalog.Address), file.Folder)
}

// access is what a command may do to a lake.
type access int

const (
	reading access = iota
	writing
	making
)

// onLake calls work with the lake that an argument names.
func (a *lakeApp) onLake(ctx context.Context, arg string, may access, work func(*lake.Lake) error) error {
	at, err := a.locate(arg)
	if err != nil {
		return usageError{err}
	}
	if may != making && !at.Exists() {
		return fmt.Errorf("there is no lake at %s\n  instep run and instep lake evolve --expect 0 make one; one whose catalog is in Postgres needs --catalog", at)
	}
	open := lake.Open
	if may == reading || a.readOnly {
		open = lake.OpenReadOnly
	}
	l, err := open(ctx, at)
	if err != nil {
		return err
	}
	defer l.Close()
	return work(l)
}

// onName reads the tables that have had the name in the first two arguments.
func (a *lakeApp) onName(work func(context.Context, schema.Name, lake.Holders) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		return a.onLake(ctx, args[0], reading, func(l *lake.Lake) error {
			name, err := tableName(ctx, l, args[1])
			if err != nil {
				return err
			}
			holders, err := l.Holders(ctx, name)
			if err != nil {
				return err
			}
			return work(ctx, name, holders)
		})
	}
}

// onTable reads the table that has that name, or had it last.
func (a *lakeApp) onTable(work func(context.Context, *lake.Table) error) func(*cobra.Command, []string) error {
	return a.onName(func(ctx context.Context, name schema.Name, holders lake.Holders) error {
		t := holders.Last()
		if t.Name != name {
			fmt.Fprintln(a.stderr, droppedNotice(t))
		}
		return work(ctx, t)
	})
}

func droppedNotice(t *lake.Table) string {
	d, _ := t.Dropped()
	return fmt.Sprintf("%s was dropped at %s, and is kept as %s", d.Name, d.At.Format(snapshotTime), t.Name)
}

// tableName reads namespace.table. Either part may hold dots, so the lake's own names come first.
func tableName(ctx context.Context, l *lake.Lake, text string) (schema.Name, error) {
	tables, err := l.Catalog.Tables(ctx)
	if err != nil {
		return schema.Name{}, err
	}
	namespace, table, _ := strings.Cut(text, ".")
	name := schema.Name{Schema: namespace, Table: table}
	if _, exists := tables[name]; exists {
		return name, nil
	}
	for other := range tables {
		if other.String() == text {
			return other, nil
		}
	}
	const longest = 255 // in the catalog's layout
	if namespace == "" || table == "" || max(len(namespace), len(table)) > longest || !utf8.ValidString(text) {
		return name, usageError{fmt.Errorf("a table's name is namespace.table, with up to %d bytes of UTF-8 in each part\n  instep lake tables lists those that there are", longest)}
	}
	return name, nil
}
