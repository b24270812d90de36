// Package lakecmd has instep lake and its subcommands.
package lakecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/config"
	"instep/internal/engine"
	"instep/internal/lake"
	"instep/internal/words"
)

// Command returns instep lake.
func Command(env *command.Env) *cobra.Command {
	lakes := &opener{env: env}
	cmd := &cobra.Command{
		Use:   "lake",
		Short: "Read, write and look after the tables of an Iceberg lake",
		Long: "A LAKE is a folder, file:///folder, s3://bucket/prefix with --catalog, or a pipeline\n" +
			"file that has one lake among its copies. A TABLE is namespace.table.",
		Example: "  instep lake tables ./lake\n  instep lake scan ./lake public.orders --as-of 2025-01-31T12:00:00Z",
	}
	flags := cmd.PersistentFlags()
	flags.StringVar(&lakes.catalog, "catalog", "",
		"the `URL` or connection name of the lake's catalog in Postgres (default: $INSTEP_CATALOG, or else the one in its folder)")
	flags.BoolVar(&lakes.readOnly, "read-only", false, "refuse every write, as the commands that read always do")
	return command.Group(cmd,
		newTables(env, lakes), newSchemas(env, lakes), newHistory(env, lakes), newScan(env, lakes),
		newAppend(env, lakes), newEvolve(env, lakes),
		newCompact(env, lakes), newExpire(env, lakes), newCheck(env, lakes))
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

// access is what a command may do to a lake.
type access int

const (
	reading access = iota
	writing
	making
)

// opener opens the lake that an argument names, as the flags of instep lake say.
type opener struct {
	env      *command.Env
	catalog  string
	readOnly bool
}

// open returns a lake that the caller closes.
func (o *opener) open(ctx context.Context, arg string, may access) (*lake.Lake, error) {
	at, err := o.locate(arg)
	if err != nil {
		return nil, command.Usage(err)
	}
	if may != making && !at.Exists() {
		return nil, fmt.Errorf("there is no lake at %s\n"+
			"  instep run and instep lake evolve --expect 0 make one; one whose catalog is in Postgres needs --catalog", at)
	}
	if may == reading || o.readOnly {
		return lake.OpenReadOnly(ctx, at)
	}
	return lake.Open(ctx, at)
}

func (o *opener) locate(arg string) (lake.Location, error) {
	if !config.IsPipeline(arg) {
		return o.locateAt(arg, os.Getenv("INSTEP_CATALOG"), "")
	}
	p, err := o.env.Pipeline(arg)
	if err != nil {
		return lake.Location{}, err
	}
	lakes := p.Lakes()
	if len(lakes) != 1 {
		return lake.Location{}, fmt.Errorf("%s has %s; give the lake's folder or URL instead", arg, words.Count(len(lakes), "lake"))
	}
	return o.locateAt(lakes[0].Target.Address, engine.LakeCatalog(lakes[0]), p.File.Folder)
}

// locateAt reads an address whose relative path starts at base.
func (o *opener) locateAt(address, defaultCatalog, base string) (lake.Location, error) {
	catalog := cmp.Or(o.catalog, defaultCatalog)
	if catalog == "" {
		return lake.Locate(address, "", base)
	}
	target, err := o.env.Connections.Resolve(catalog)
	if err != nil {
		return lake.Location{}, fmt.Errorf("the catalog: %w", err)
	}
	return lake.Locate(address, target.Address, base)
}
