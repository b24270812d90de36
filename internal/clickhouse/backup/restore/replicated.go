package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/syntax"
)

// A Replicated table believes Keeper and not its folder. So its parts are mutated in a plain table, and
// attached from there.

func (s *stager) stageReplicated(ctx context.Context, it *item) (err error) {
	table := it.saved.Storage()
	d := s.names.definitionOf(it, table)
	if it.inPlace() && it.old.ParsedDefinition() != d {
		return errors.New("it is Replicated, and its definition is not the backup's\n" +
			"  drop it on every replica first, or pass --into to restore to another database")
	}
	if it.inPlace() {
		d = d.Unreplicated()
	}
	it.staged, err = s.createEmpty(ctx, it, d)
	if err != nil || len(table.Parts) == 0 {
		return err
	}
	shared, err := s.host.DB.Strings(ctx, "SELECT zookeeper_path FROM system.replicas WHERE "+
		it.staged.name.Where()+" AND total_replicas > 1")
	if err != nil {
		return err
	}
	if len(shared) > 0 {
		return fmt.Errorf("its path in Keeper, %s, has other replicas, which would get the rows too\n"+
			"  to want that, make the table on this server and pass --replace", shared[0][0])
	}
	for _, g := range groupByMutations(table) {
		if err := s.attachGroup(ctx, it, d.Unreplicated(), g); err != nil {
			return err
		}
	}
	return nil
}

// attachGroup mutates some parts in a plain table, and attaches them to the item's staged one.
func (s *stager) attachGroup(ctx context.Context, it *item, d syntax.Definition, g partGroup) error {
	plain, err := s.build(ctx, it, d, g)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(g.parts, func(p *manifest.Part) bool { return p.ParsedName().Patch }) {
		if err := s.host.DB.Exec(ctx, "ALTER TABLE "+plain.name.SQL()+" APPLY PATCHES"); err != nil {
			return err
		}
		if err := s.awaitMutations(ctx, it, plain.name); err != nil {
			return err
		}
	}
	if _, err := copyPartitions(ctx, s.host, "ATTACH", plain.name, it.staged.name); err != nil {
		return err
	}
	return s.host.DB.Exec(ctx, "DROP TABLE "+plain.name.SQL()+" SYNC")
}

// groupByMutations makes a group of each partition that has mutations of its own, and one of the rest.
func groupByMutations(table *manifest.Object) []partGroup {
	byPartition := map[string]partGroup{}
	for _, p := range table.Parts {
		key := p.ParsedName().Partition
		if !slices.ContainsFunc(table.Mutations, func(m manifest.Mutation) bool { return m.Partition == key }) {
			key = ""
		}
		byPartition[key] = partGroup{parts: append(byPartition[key].parts, p)}
	}
	var all []partGroup
	for _, key := range slices.Sorted(maps.Keys(byPartition)) {
		mutations := slices.DeleteFunc(slices.Clone(table.Mutations), func(m manifest.Mutation) bool { return m.Partition != key })
		all = append(all, partGroup{byPartition[key].parts, mutations})
	}
	return all
}

// copyPartitions attaches or replaces each partition of one table in another, and returns them.
func copyPartitions(ctx context.Context, h *host.Host, verb string, from, to clickhouse.Name) (map[string]string, error) {
	partitions, err := h.Partitions(ctx, from, "active")
	for _, id := range slices.Sorted(maps.Keys(partitions)) {
		if err := alterPartition(ctx, h, to, verb+" PARTITION ID "+clickhouse.Literal(id)+" FROM "+from.SQL()); err != nil {
			return nil, err
		}
	}
	return partitions, err
}

func alterPartition(ctx context.Context, h *host.Host, table clickhouse.Name, command string) error {
	return h.DB.Exec(ctx, "ALTER TABLE "+table.SQL()+" "+command+" SETTINGS alter_partition_verbose_result = 0, alter_sync = 1")
}

// replaceInPlace gives the old table the staged one's partitions, and no others.
func (p *publisher) replaceInPlace(ctx context.Context, it *item) error {
	restored, err := copyPartitions(ctx, p.host, "REPLACE", it.staged.name, it.to)
	if err != nil {
		return err
	}
	present, err := p.host.Partitions(ctx, it.to, "active")
	if err != nil {
		return err
	}
	for id := range present {
		if _, keep := restored[id]; keep {
			continue
		}
		if err := alterPartition(ctx, p.host, it.to, "DROP PARTITION ID "+clickhouse.Literal(id)); err != nil {
			return err
		}
	}
	return nil
}
