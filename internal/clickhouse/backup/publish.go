package backup

import (
	"context"
	"fmt"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/sink"
)

// publish gives an item its name in one step, and then drops what had it.
func (r *restorer) publish(ctx context.Context, it *item) error {
	if err := r.lookAgain(ctx, it); err != nil {
		return err
	}
	ready := it.staged
	switch {
	case it.inPlace():
		return r.replaceInPlace(ctx, it)
	case it.isState() && it.hasParts():
		if err := sink.Suspend(ctx, r.DB, ready, it.to.Database, it.old != nil); err != nil {
			return err
		}
	case it.old != nil && it.old.Inner == nil && it.old.definition().Refreshes() && it.definition().Refreshes():
		// The server lets only one view refresh a table. The old one has no rows of its own.
		if err := it.target.drop(ctx, it.to, it.old); err != nil {
			return err
		}
		return r.define(ctx, it, it.to)
	case it.hasParts() && it.old != nil && it.old.Inner != nil:
		// A view with an inner table cannot leave its database.
		ready = r.waitingName(it)
		if err := r.Exec(ctx, "RENAME TABLE "+it.staged.SQL()+" TO "+ready.SQL()); err != nil {
			return err
		}
	case !it.hasParts():
		ready = it.to
		if it.old != nil {
			ready = r.waitingName(it)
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
	return it.target.drop(ctx, ready, it.old)
}

// lookAgain finds what now has the name of a copy's table. The copy's writer makes and drops tables
// until the restored state deposes it.
func (r *restorer) lookAgain(ctx context.Context, it *item) error {
	if !r.Replace || !it.OfCopy {
		return nil
	}
	found, err := r.readObjects(ctx, "database = "+clickhouse.Literal(it.to.Database)+" AND name = "+clickhouse.Literal(it.to.Table))
	switch {
	case err != nil:
		return err
	case len(found) == 0:
		it.old = nil
	case found[0].OfCopy:
		it.old = found[0]
	}
	return nil
}

// waitingName is one under which an object can wait in the target itself.
func (r *restorer) waitingName(it *item) clickhouse.Name {
	return clickhouse.Name{Database: it.to.Database, Table: fmt.Sprint(it.target.scratch, "_", r.stagings.Add(1))}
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
