package backup

import (
	"context"
	"fmt"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/sink"
)

// publish gives an item its name in one step, and then drops what had it.
func (r *restorer) publish(ctx context.Context, it *item) error {
	ready := it.staged
	switch {
	case it.inPlace():
		return r.replaceInPlace(ctx, it)
	case it.isState() && it.hasParts():
		if err := sink.Suspend(ctx, r.DB, ready, it.to.Database, it.old != nil); err != nil {
			return err
		}
	case !it.hasParts():
		if ready = it.to; it.old != nil {
			ready.Table = fmt.Sprint(it.target.scratch, "_", r.stagings.Add(1))
		}
		if err := r.define(ctx, it, ready); err != nil || it.old == nil {
			return err
		}
	}
	if it.old == nil {
		return r.Exec(ctx, "RENAME TABLE "+ready.SQL()+" TO "+it.to.SQL())
	}
	if err := r.Exec(ctx, "EXCHANGE TABLES "+ready.SQL()+" AND "+it.to.SQL()); err != nil {
		return err
	}
	return r.drop(ctx, ready, it.old.Engine)
}

// define makes an object that has no parts of its own.
func (r *restorer) define(ctx context.Context, it *item, name clickhouse.Name) error {
	d, uuid := r.definitionOf(it, it.object).Unrefreshed(), it.target.newUUID()
	if it.Inner == nil {
		return r.Exec(ctx, d.Statement("CREATE", name, uuid))
	}
	// A view that is attached takes the inner table that it finds, where CREATE would make one.
	inner, innerUUID := clickhouse.Name{Database: name.Database, Table: innerPrefix + uuid}, it.stagedUUID
	sql := "RENAME TABLE " + it.staged.SQL() + " TO " + inner.SQL()
	if !it.Inner.hasParts() {
		innerUUID = it.target.newUUID()
		sql = r.definitionOf(it, it.Inner).Statement("CREATE", inner, innerUUID)
	}
	if err := r.Exec(ctx, sql); err != nil {
		return err
	}
	return r.Exec(ctx, d.WithInner(innerUUID).Statement("ATTACH", name, uuid))
}
