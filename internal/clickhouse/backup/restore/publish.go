package restore

import (
	"context"
	"fmt"
	"sync/atomic"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/sink"
)

// publisher gives restored objects their names.
type publisher struct {
	host   *host.Host
	opts   Options
	names  *nameMap
	serial *atomic.Int64
}

// publish gives an item its name in one step, and then drops what had it.
func (p *publisher) publish(ctx context.Context, it *item) error {
	if err := p.rereadOld(ctx, it); err != nil {
		return err
	}
	ready := it.staged.name
	switch {
	case it.inPlace():
		return p.replaceInPlace(ctx, it)
	case it.isState() && it.saved.HasParts():
		if err := sink.Suspend(ctx, p.host.DB, ready, it.to.Database, it.old != nil); err != nil {
			return err
		}
	case it.old != nil && it.old.Inner == nil && it.old.ParsedDefinition().Refreshes() && it.saved.ParsedDefinition().Refreshes():
		// The server lets only one view refresh a table. The old one has no rows of its own.
		if err := it.target.drop(ctx, it.to, it.old); err != nil {
			return err
		}
		return p.define(ctx, it, it.to)
	case it.saved.HasParts() && it.old != nil && it.old.Inner != nil:
		// A view with an inner table cannot leave its database.
		ready = p.waitingName(it)
		if err := p.host.DB.Exec(ctx, "RENAME TABLE "+it.staged.name.SQL()+" TO "+ready.SQL()); err != nil {
			return err
		}
	case !it.saved.HasParts():
		if it.old == nil {
			return p.define(ctx, it, it.to)
		}
		ready = p.waitingName(it)
		if err := p.define(ctx, it, ready); err != nil {
			return err
		}
	}
	if it.old == nil {
		return p.host.DB.Exec(ctx, "RENAME TABLE "+ready.SQL()+" TO "+it.to.SQL())
	}
	if err := p.host.DB.Exec(ctx, "EXCHANGE TABLES "+ready.SQL()+" AND "+it.to.SQL()); err != nil {
		return err
	}
	return it.target.drop(ctx, ready, it.old)
}

// rereadOld finds what now has the name of a copy's table. The copy's writer makes and drops tables
// until the restored state deposes it.
func (p *publisher) rereadOld(ctx context.Context, it *item) error {
	if !p.opts.Replace || !it.saved.OfCopy {
		return nil
	}
	found, err := p.host.ObjectsWhere(ctx, "database = "+clickhouse.Literal(it.to.Database)+" AND name = "+clickhouse.Literal(it.to.Table))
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
func (p *publisher) waitingName(it *item) clickhouse.Name {
	return clickhouse.Name{Database: it.to.Database, Table: fmt.Sprint(it.target.scratch, "_", p.serial.Add(1))}
}

// define makes an object that has no parts of its own.
func (p *publisher) define(ctx context.Context, it *item, name clickhouse.Name) error {
	d := p.names.definitionOf(it, it.saved).Unrefreshed()
	id := it.target.newUUID()
	if it.saved.Inner == nil {
		return p.host.DB.Exec(ctx, d.Statement("CREATE", name, id))
	}
	// A view that is attached takes the inner table that it finds, where CREATE would make one.
	inner := clickhouse.Name{Database: name.Database, Table: host.InnerPrefix + id}
	innerUUID := it.staged.uuid
	sql := "RENAME TABLE " + it.staged.name.SQL() + " TO " + inner.SQL()
	if !it.saved.Inner.HasParts() {
		innerUUID = it.target.newUUID()
		sql = p.names.definitionOf(it, it.saved.Inner).Statement("CREATE", inner, innerUUID)
	}
	if err := p.host.DB.Exec(ctx, sql); err != nil {
		return err
	}
	return p.host.DB.Exec(ctx, d.WithInner(innerUUID).Statement("ATTACH", name, id))
}
