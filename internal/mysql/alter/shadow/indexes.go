package shadow

import (
	"context"
	"fmt"
	"slices"
	"time"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// EnsureLookupKey adds what the shadow lacks of its lookup key, at first and after a failed swap.
func (t *Table) EnsureLookupKey(ctx context.Context) error {
	if t.Mapping.LookupIndex != spec.LookupKeyName {
		return nil
	}
	now, err := t.db.Table(ctx, t.Name)
	if err != nil || now == nil {
		return err
	}
	add, _ := t.Mapping.LookupKeySQL(t.Spec, t.Name, now.Indexes)
	if slices.ContainsFunc(now.Indexes, func(i mysql.Index) bool { return i.Name == spec.LookupKeyName }) {
		return nil
	}
	if len(now.Columns) == len(t.Spec.After.Columns) {
		if err := t.admin.Run(ctx, add[0], t.Name); err != nil {
			return err
		}
	}
	return t.admin.Run(ctx, add[1], t.Name)
}

// buildIndexes builds those that were deferred. It also has the server sample the shadow, so that the
// first queries after the swap are not planned for an empty table.
func (t *Table) buildIndexes(ctx context.Context, lockWait time.Duration) error {
	now, err := t.db.Definition(ctx, t.Name)
	if err != nil {
		return err
	}
	var adds []string
	for _, index := range t.Spec.After.Definition.Indexes {
		if !syntax.HasItem(now.Indexes, index.Name) {
			adds = append(adds, "ADD "+index.SQL)
		}
	}
	const buffer = "innodb_ddl_buffer_size = CAST(GREATEST(@@innodb_ddl_buffer_size, 64 << 20) AS UNSIGNED)"
	if err := t.admin.Conn.Prefer(ctx, buffer); err != nil {
		return err
	}
	// Giving way at the end would throw the work away, and only instep waits behind this lock.
	err = t.admin.Send(ctx,
		fmt.Sprintf("SET lock_wait_timeout = %.0f", lockWait.Seconds()),
		ddl.Alter(t.Name, adds, ddl.InPlace),
		"ANALYZE TABLE "+t.Name.SQL(),
		t.admin.LockTimeoutSQL())
	if err != nil {
		return fmt.Errorf("cannot build the indexes of %s on its shadow: %w", t.Source(), err)
	}
	return t.buildHistograms(ctx)
}

// buildHistograms makes those that the server's ALTER would keep: of columns that it leaves alone.
func (t *Table) buildHistograms(ctx context.Context) error {
	histograms, err := t.db.Histograms(ctx, t.Source())
	if err != nil {
		return err
	}
	for name, clause := range histograms {
		old, _ := t.Spec.Before.Column(name)
		if now, _ := t.Spec.TargetColumn(name); now != old {
			continue
		}
		if err := t.admin.Send(ctx, "ANALYZE TABLE "+t.Name.SQL()+" UPDATE HISTOGRAM ON "+syntax.Ident(name)+" "+clause); err != nil {
			return err
		}
	}
	return nil
}
