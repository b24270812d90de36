package subscribers

import (
	"context"
	"fmt"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/schema"
)

// hasDefault reports whether a table has a default partition, other than a given one. A partition
// that comes or goes then changes where rows belong, and a subscriber must follow at the same row.
func (o *Orderer) hasDefault(ctx context.Context, parent, other *table) (bool, error) {
	return postgres.Holds(ctx, o.stage, "SELECT partdefid NOT IN (0, coalesce(to_regclass($2)::oid, 0)) FROM pg_catalog.pg_partitioned_table WHERE partrelid = to_regclass($1)",
		ident(parent.Name), ident(other.Name))
}

// parentOf returns the table that a replicated one is a partition of, or nil, and whether that has a default partition.
func (o *Orderer) parentOf(ctx context.Context, t *table) (parent *table, diverts bool, err error) {
	if len(t.replicas) == 0 && t.exposure == "" {
		return nil, false, nil
	}
	names, err := postgres.Rows[schema.Name](ctx, o.stage, `SELECT nspname::text, relname::text FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_class c ON c.oid = inhparent
		JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE inhrelid = to_regclass($1) AND relkind = 'p'`, ident(t.Name))
	if err != nil || len(names) == 0 {
		return nil, false, postgres.Explained(err)
	}
	parent, err = o.load(ctx, names[0])
	if err != nil {
		return nil, false, err
	}
	diverts, err = o.hasDefault(ctx, parent, t)
	return parent, diverts, err
}

// checkRowsLeave refuses to drop or detach a partition whose rows would stay on a subscriber, which
// they do if that keeps the partitioned table as a plain one. To delete them there is for the user to say.
func (o *Orderer) checkRowsLeave(ctx context.Context, partition *table) error {
	ancestors, err := postgres.Rows[schema.Name](ctx, o.stage, `SELECT nspname::text, relname::text FROM pg_catalog.pg_partition_ancestors(to_regclass($1))
		JOIN pg_catalog.pg_class c ON c.oid = relid JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE relid <> to_regclass($1)`, ident(partition.Name))
	if err != nil {
		return postgres.Explained(err)
	}
	for _, name := range ancestors {
		ancestor, err := o.load(ctx, name)
		if err != nil {
			return err
		}
		for n, r := range ancestor.replicas {
			if r.Partitioned {
				continue
			}
			if filled, err := postgres.Holds(ctx, o.stage, "EXISTS (TABLE "+ident(partition.Name)+")"); err != nil || !filled {
				return err
			}
			return fmt.Errorf("%s keeps %s as a plain table, and so would keep the rows of %s\n"+
				"  delete the partition's rows in an apply of its own first; to keep them there, apply this to the source's URL with --ignore-slot", n.Name, name, partition.Name)
		}
	}
	return nil
}

// doomed is a detached partition that would begin to be published under its own name.
type doomed struct {
	partition   *table
	publication string
}

func (o *Orderer) detach(ctx context.Context, t *table, c *pg.AlterTableCmd) error {
	partition, err := o.find(ctx, c.Def.GetPartitionCmd().Name)
	if err != nil || partition == nil { // the source refuses it
		return err
	}
	if err := o.checkRowsLeave(ctx, partition); err != nil {
		return err
	}
	class := after
	if diverts, err := o.hasDefault(ctx, t, partition); err != nil {
		return err
	} else if diverts {
		class = at
	}
	takers, err := o.takers(ctx, partition.Schema)
	if err != nil {
		return err
	}
	for _, p := range takers {
		if p.ViaRoot && len(o.followers(p.Name)) > 0 {
			o.doomed = append(o.doomed, doomed{partition, p.Name})
		}
	}
	o.refreshFor(t)
	_, err = o.send(ctx, class, t, c)
	return err
}

func (o *Orderer) checkDoomed() error {
	for _, d := range o.doomed {
		if !d.partition.dropped {
			return fmt.Errorf("publication %s sends %s as part of its parent, and would then send it as a table, whose rows a subscriber would copy a second time\n"+
				"  drop the partition instead, or in the same transaction", d.publication, d.partition.Name)
		}
	}
	return nil
}
