package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"instep/internal/clickhouse"
)

// A Replicated table believes Keeper and not its folder. So its parts are mutated in a plain table, and
// attached from there.

// inPlace says that the old table itself takes the rows, so that its other replicas get them too.
func (it *item) inPlace() bool { return it.Replicated && it.old != nil && it.old.Engine == it.Engine }

func (r *restorer) stageReplicated(ctx context.Context, it *item) (err error) {
	table := it.storage()
	d := r.definitionOf(it, table)
	if it.inPlace() && it.old.definition() != d {
		return errors.New("it is Replicated, and its definition is not the backup's\n  drop it on every replica first, or pass --into to restore to another database")
	} else if it.inPlace() {
		d = d.Unreplicated()
	}
	it.staged, it.stagedUUID, err = r.createStaged(ctx, it, d)
	if err != nil || len(table.Parts) == 0 {
		return err
	}
	shared, err := r.Strings(ctx, "SELECT zookeeper_path FROM system.replicas WHERE "+it.staged.Where()+" AND total_replicas > 1")
	if err != nil {
		return err
	}
	if len(shared) > 0 {
		return fmt.Errorf("its path in Keeper, %s, has other replicas, which would get the rows too\n  to want that, make the table on this server and pass --replace", shared[0][0])
	}
	for _, g := range groups(table) {
		plain, _, err := r.build(ctx, it, d.Unreplicated(), g.parts, g.mutations)
		if err == nil && slices.ContainsFunc(g.parts, func(p *part) bool { return p.parsed().patch }) {
			err = r.Exec(ctx, "ALTER TABLE "+plain.SQL()+" APPLY PATCHES")
			if err == nil {
				err = r.awaitMutations(ctx, it, plain)
			}
		}
		if err == nil {
			_, err = r.copyPartitions(ctx, "ATTACH", plain, it.staged)
		}
		if err == nil {
			err = r.Exec(ctx, "DROP TABLE "+plain.SQL()+" SYNC")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// group is parts whose versions can be compared with the same mutations' numbers.
type group struct {
	parts     []*part
	mutations []mutation
}

// groups sets apart each partition that has mutations of its own.
func groups(table *object) []group {
	byPartition := map[string]group{}
	for _, p := range table.Parts {
		key := p.parsed().partition
		if !slices.ContainsFunc(table.Mutations, func(m mutation) bool { return m.Partition == key }) {
			key = ""
		}
		byPartition[key] = group{parts: append(byPartition[key].parts, p)}
	}
	var all []group
	for _, key := range slices.Sorted(maps.Keys(byPartition)) {
		mutations := slices.DeleteFunc(slices.Clone(table.Mutations), func(m mutation) bool { return m.Partition != key })
		all = append(all, group{byPartition[key].parts, mutations})
	}
	return all
}

// copyPartitions attaches or replaces each partition of one table in another, and returns them.
func (h *host) copyPartitions(ctx context.Context, verb string, from, to clickhouse.Name) (map[string]string, error) {
	partitions, err := h.partitions(ctx, from, "active")
	for _, id := range slices.Sorted(maps.Keys(partitions)) {
		if err := h.alterPartition(ctx, to, verb+" PARTITION ID "+clickhouse.Literal(id)+" FROM "+from.SQL()); err != nil {
			return nil, err
		}
	}
	return partitions, err
}

func (h *host) alterPartition(ctx context.Context, table clickhouse.Name, command string) error {
	return h.Exec(ctx, "ALTER TABLE "+table.SQL()+" "+command+" SETTINGS alter_partition_verbose_result = 0, alter_sync = 1")
}

// replaceInPlace gives the old table the staged one's partitions, and no others.
func (r *restorer) replaceInPlace(ctx context.Context, it *item) error {
	restored, err := r.copyPartitions(ctx, "REPLACE", it.staged, it.to)
	if err != nil {
		return err
	}
	present, err := r.partitions(ctx, it.to, "active")
	for id := range present {
		if _, keep := restored[id]; !keep && err == nil {
			err = r.alterPartition(ctx, it.to, "DROP PARTITION ID "+clickhouse.Literal(id))
		}
	}
	return err
}
