package subscribers

import (
	"context"
	"fmt"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// attach accepts only a new and empty partition, since the rows that one brings do not appear in the stream.
func (a *alterTable) attach(ctx context.Context, c *pg.AlterTableCmd) error {
	partition, err := a.stmt.catalog.find(ctx, c.Def.GetPartitionCmd().Name)
	if err != nil || partition == nil || !partition.isNew || len(a.stmt.tx.writes) > 0 || len(partition.replicas) < len(a.table.replicas) {
		return fmt.Errorf("%s is replicated, and the rows that a partition brings with it are not sent to its subscribers\n"+
			"  use CREATE TABLE ... PARTITION OF, and insert the rows", a.table.name)
	}
	_, err = a.send(ctx, beforeSource, c)
	return err
}

func (a *alterTable) detach(ctx context.Context, c *pg.AlterTableCmd) error {
	s := a.stmt
	partition, err := s.catalog.find(ctx, c.Def.GetPartitionCmd().Name)
	if err != nil || partition == nil { // the source refuses it
		return err
	}
	if err := s.catalog.checkRowsLeave(ctx, partition); err != nil {
		return err
	}
	hasDefault, err := s.rehearsal.hasDefaultPartition(ctx, a.table.name, partition.name)
	if err != nil {
		return err
	}
	when := afterSource
	if hasDefault {
		when = inStream
	}
	publications, err := schemaPublications(ctx, s.topology.Source, partition.name.Schema)
	if err != nil {
		return err
	}
	for _, p := range publications {
		if p.ViaRoot && len(s.topology.Source.SubscriptionsTo(p.Name)) > 0 {
			s.tx.detached = append(s.tx.detached, detachedPartition{partition, p.Name})
		}
	}
	for _, r := range a.table.replicas {
		if !r.link.IsSlony() {
			s.tx.refresh(r.link)
		}
	}
	_, err = a.send(ctx, when, c)
	return err
}
