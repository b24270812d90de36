// Package capture learns which rows of a table change while it is rebuilt, from the binary log or from triggers.
//
// It gathers keys only, and never values. It keeps three promises:
//
//   - Once Start has returned, every write is either visible to readers or going to be collected.
//   - Collect returns a change only once every new read sees it.
//   - A change that cannot be turned into keys is reported as a doubt, and DDL that makes the shadow
//     wrong is an error. Only a write with the binary log off escapes, and Tally finds that.
//
// Nothing here is stored, since a resumed rebuild compares every row anyway.
package capture

import (
	"context"

	"instep/internal/migrate/rebuild/keyreplay"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/syntax"
)

// Capture follows the changes to one table.
type Capture struct {
	base *baseline
	// Exactly one of these is set.
	binlog *binlogCapture
	keyLog *keyLog
}

func start(ctx context.Context, group *shadow.Group, table *shadow.Table, j *journal.Journal) (_ *Capture, err error) {
	c := &Capture{base: &baseline{db: group.DB, table: table}}
	if table.Spec.ByTriggers() {
		c.keyLog, err = startKeyLog(ctx, group, c.base, j)
	} else {
		c.binlog, err = startBinlog(ctx, group, c.base, j)
	}
	if err != nil {
		return nil, err
	}
	c.base.storage, err = group.DB.StorageID(ctx, table.Spec.Before)
	if err != nil {
		c.stop()
		return nil, err
	}
	return c, nil
}

// stop ends the reading of the binary log. Triggers stay until DropKeyLog.
func (c *Capture) stop() {
	if c.binlog != nil {
		c.binlog.stop()
	}
}

// Collect takes the changes that have been committed so far, as keyreplay.Session.Collect describes.
// The keys are this table's own. They are searched for through the session, which must be active while they are read.
func (c *Capture) Collect(ctx context.Context, s *shadow.Session, thorough bool) (keyreplay.Changes, error) {
	changes, more, err := c.collect(ctx, s.Conn(), thorough)
	if err != nil {
		return keyreplay.Changes{}, err
	}
	return keyreplay.Changes{Keys: changes.rowKeys(ctx, s), Doubt: changes.doubt, More: more}, nil
}

func (c *Capture) collect(ctx context.Context, conn *shadow.Conn, thorough bool) (_ *changeSet, more bool, err error) {
	if c.keyLog != nil {
		return c.keyLog.collect(ctx, conn, thorough)
	}
	return c.binlog.collect(ctx, conn, thorough)
}

// Confirm fails if DDL has kept the triggers from seeing a change. It may be called under the swap's locks.
// The binary log needs no such check, since DDL is in it.
func (c *Capture) Confirm(ctx context.Context) error {
	if c.keyLog == nil {
		return nil
	}
	return c.keyLog.confirm(ctx)
}

// KeyLogTables are those that Collect writes to, and that a LOCK TABLES must therefore name.
func (c *Capture) KeyLogTables() []syntax.Name {
	if c.keyLog == nil {
		return nil
	}
	return c.keyLog.tables
}
