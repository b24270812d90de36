package alter

import (
	"context"
	"fmt"
	"slices"
	"time"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// addressSQL gives the statements that add and drop a table's address columns and index.
func (b *blueprint) addressSQL(c *rebuildState, table syntax.Name, indexes []mysql.Index) (add, drop []string) {
	if b.addressIndex != addressName {
		return nil, nil
	}
	var adds, drops, explicit []string
	for _, column := range b.addressColumns(c) {
		adds, drops = append(adds, "ADD COLUMN "+column.SQL), append(drops, "DROP COLUMN "+syntax.Ident(column.Name))
	}
	for _, index := range indexes {
		if index.BTree && !index.Unique {
			explicit = append(explicit, index.Name)
		}
	}
	// One statement for the columns and another for the index, or the server would copy the table.
	return []string{
			alterSQL(table, adds, inPlace),
			alterSQL(table, append(keepIndexes(explicit), "ADD INDEX "+addressName+" ("+syntax.Idents(b.address)+")"), inPlace),
		}, []string{
			alterSQL(table, []string{"DROP INDEX " + addressName}, inPlace),
			alterSQL(table, drops, inPlace),
		}
}

// ensureAddress adds what the shadow lacks of its address, at first and after a failed swap.
func (h *shadow) ensureAddress(ctx context.Context) error {
	if h.addressIndex != addressName {
		return nil
	}
	now, err := h.db.Table(ctx, h.at)
	if err != nil || now == nil {
		return err
	}
	add, _ := h.addressSQL(h.rebuildState, h.at, now.Indexes)
	if slices.ContainsFunc(now.Indexes, func(i mysql.Index) bool { return i.Name == addressName }) {
		return nil
	}
	if len(now.Columns) == len(h.After.Columns) {
		if err := h.ddl(ctx, add[0], h.at); err != nil {
			return err
		}
	}
	return h.ddl(ctx, add[1], h.at)
}

// buildIndexes builds those that were deferred. It also has the server sample the shadow, so that the
// first queries after the swap are not planned for an empty table.
func (h *shadow) buildIndexes(ctx context.Context) error {
	now, err := h.db.Definition(ctx, h.at)
	if err != nil {
		return err
	}
	var adds []string
	for _, index := range h.After.Definition.Indexes {
		if !hasItem(now.Indexes, index.Name) {
			adds = append(adds, "ADD "+index.SQL)
		}
	}
	if err := h.admin.Prefer(ctx, "innodb_ddl_buffer_size = CAST(GREATEST(@@innodb_ddl_buffer_size, 64 << 20) AS UNSIGNED)"); err != nil {
		return err
	}
	// Giving way at the end would throw the work away, and only instep waits behind this lock.
	err = runAll(ctx, h.admin, fmt.Sprintf("SET lock_wait_timeout = %.0f", max(h.job.Options.RetryFor, time.Second).Seconds()),
		alterSQL(h.at, adds, inPlace), "ANALYZE TABLE "+h.at.SQL(), "SET "+h.locker.ServerTimeout())
	if err != nil {
		return fmt.Errorf("cannot build the indexes of %s on its shadow: %w", h.table(), err)
	}
	return h.buildHistograms(ctx)
}

// buildHistograms makes those that the server's ALTER would keep: of columns that it leaves alone.
func (h *shadow) buildHistograms(ctx context.Context) error {
	histograms, err := h.db.Histograms(ctx, h.table())
	for name, clause := range histograms {
		old, _ := h.Before.Column(name)
		if now, _ := h.target(name); err == nil && now == old {
			err = mysql.Run(ctx, h.admin, "ANALYZE TABLE "+h.at.SQL()+" UPDATE HISTOGRAM ON "+syntax.Ident(name)+" "+clause)
		}
	}
	return err
}
