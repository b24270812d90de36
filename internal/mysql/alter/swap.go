package alter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild/keyreplay"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// The swap on MySQL, all under LOCK TABLES:
//
//  1. Drain the last changes.
//  2. Arm: give the shadow a stand-in for each trigger and foreign key, under temporary names,
//     and give each child a second foreign key, to the shadow.
//  3. RENAME the two tables in one statement. This is the commit point.
//  4. Tidy: drop what now hangs on the old table, and give the stand-ins their real names.
//
// Whatever prefix of this has run, the table exists and its triggers and foreign keys hold.
// Steps 2 and 3 and the foreign keys of step 4 travel in one packet, which the server finishes
// even if this process dies. The catalog shows how far a swap came, so a later run can disarm
// or tidy from any state.

// lockSet returns the tables that a swap must lock beside the shadow. Altering a table's foreign
// keys waits for readers of its parents and of its own children.
func lockSet(ctx context.Context, db *mysql.DB, c change) ([]syntax.Name, error) {
	names := neighbours(c)
	for _, fk := range c.Before.Children {
		further, err := db.Children(ctx, fk.Child)
		if err != nil {
			return nil, err
		}
		for _, next := range further {
			if !slices.Contains(names, next.Child) {
				names = append(names, next.Child)
			}
		}
	}
	// A foreign key made with its checks off may refer to a table that does not exist.
	var existing []syntax.Name
	for _, name := range names {
		exists, err := db.Exists(ctx, name)
		if err != nil {
			return nil, err
		}
		if exists {
			existing = append(existing, name)
		}
	}
	return existing, nil
}

// lock makes one attempt at the swap's locks on the admin connection. More gives a member's further
// tables, and those that it needs under other names.
func (c *crew) lock(ctx context.Context, more func(*shadow) (tables []syntax.Name, aliases []string)) error {
	var tables []syntax.Name
	var locks []string
	for _, h := range c.members {
		own, err := lockSet(ctx, c.db, h.change)
		if err != nil {
			return err
		}
		further, aliases := more(h)
		for _, table := range append(own, further...) {
			if !slices.Contains(tables, table) {
				tables, locks = append(tables, table), append(locks, table.SQL()+" WRITE")
			}
		}
		locks = append(locks, aliases...)
	}
	sql := "SET " + mysql.ShortTimeouts(mysql.MaxSilence+c.job.Options.LockTimeout) + "; LOCK TABLES " + strings.Join(locks, ", ")
	return retryable(c.locker.Try(ctx, c.admin, sql, tables))
}

// drainLocks are what a member's replay needs under LOCK TABLES.
func (h *shadow) drainLocks() (tables []syntax.Name, aliases []string) {
	tables = append([]syntax.Name{h.at}, h.logs...)
	return tables, []string{h.table().SQL() + as(h.sourceAlias()) + " READ", h.at.SQL() + as(h.shadowAlias()) + " READ"}
}

// keepDeadline lets the writers go once the drain has kept them waiting for the lock timeout.
func (s *line) keepDeadline(ctx context.Context) error {
	if s.lockedUntil.IsZero() || time.Now().Before(s.lockedUntil) {
		return nil
	}
	s.lockedUntil = time.Time{}
	s.lapsed = true
	return mysql.Run(ctx, s.conn, "UNLOCK TABLES; SET "+mysql.LongTimeouts)
}

// Swap implements keyreplay.Shadow.
func (c *crew) Swap(ctx context.Context, drain func(keyreplay.Session) error) error {
	for _, check := range []func(*shadow, context.Context) error{(*shadow).checkUnchanged, (*shadow).checkStorage, (*shadow).checkAncestry, (*shadow).checkShadow} {
		if err := c.each(ctx, check); err != nil {
			return err
		}
	}
	c.replicationChecked = time.Time{} // so that the drain looks
	if !c.members[0].Armed {
		if err := c.record(ctx, func(s *rebuildState) { s.Armed = true }); err != nil {
			return err
		}
	}
	if c.db.IsMariaDB() {
		return c.swapOverBridge(ctx, drain)
	}
	arm, err := c.armSQL(ctx)
	if err != nil {
		return err
	}
	packets := []string{arm}
	for _, h := range c.members {
		tidy, err := h.tidySQL(ctx, h.afterRename())
		if err != nil {
			return err
		}
		packets[0] = packet(packets[0], tidy[0])
		packets = append(packets, tidy[1:]...)
	}
	return c.locked(ctx, func(s sessions) error { return c.drainThen(ctx, s, drain, packets) })
}

func (c *crew) tooSlow() error {
	return blocked{fmt.Errorf("the last changes to %s take longer than --lock-timeout to replay", c.subject())}
}

// drainThen drains under the swap's locks, and sends the packets.
func (c *crew) drainThen(ctx context.Context, s sessions, drain func(keyreplay.Session) error, packets []string) error {
	if err := drain(s); err != nil {
		return err
	}
	if s[0].lapsed {
		return c.tooSlow()
	}
	first := []string{neutralText, c.zoneSQL(), "SET foreign_key_checks = 0"}
	for _, h := range c.members {
		counter, err := h.finalSQL(ctx)
		if err != nil {
			return err
		}
		first = append(first, counter)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	packets[0] = packet(append(first, packets[0])...)
	return c.send(context.WithoutCancel(ctx), packets)
}

// locked runs work on the admin connection with the swap's locks held.
func (c *crew) locked(ctx context.Context, work func(sessions) error) (err error) {
	defer func() {
		if reset := c.resetAdmin(context.WithoutCancel(ctx)); reset != nil {
			err = reset
		}
		if errors.Is(err, migrate.ErrBlocked) || mysql.Is(err, mysql.ErLockTimeout, mysql.ErDeadlock) {
			if failed := c.each(ctx, (*shadow).ensureAddress); failed != nil {
				err = failed
			}
		}
	}()
	s, err := c.sessionsOn(ctx, c.admin)
	if err != nil {
		return err
	}
	if err := c.lock(ctx, (*shadow).drainLocks); err != nil {
		return err
	}
	s[0].lockedUntil = time.Now().Add(c.job.Options.LockTimeout)
	return work(s)
}

// send runs the swap's packets. If one fails, it goes back or on while the locks are still held.
func (c *crew) send(ctx context.Context, packets []string) error {
	var err error
	for i := 0; i < len(packets) && err == nil; i++ {
		err = runAll(ctx, c.admin, packets[i])
	}
	if err == nil || mysql.IsDisconnect(err) {
		return err
	}
	if swapped, failed := c.isSwapped(ctx); failed != nil {
		return stranded(failed)
	} else if swapped {
		return stranded(c.each(ctx, (*shadow).tidyLocked))
	}
	found, failed := c.locate(ctx)
	if failed == nil {
		failed = c.disarm(ctx, found, true)
	}
	switch {
	case failed != nil:
		return stranded(failed)
	case mysql.Is(err, mysql.ErLockTimeout, mysql.ErDeadlock):
		return blocked{fmt.Errorf("the swap of %s had to wait: %w", c.subject(), err)}
	}
	return fmt.Errorf("cannot swap %s: %w", c.subject(), err)
}

// stranded keeps a swap that is half done from being attempted again without recovery. That would
// replay first, and a replay's deletes would cascade to the children that refer to the shadow.
func stranded(err error) error {
	if errors.Is(err, migrate.ErrBlocked) || mysql.Is(err, mysql.ErLockTimeout, mysql.ErDeadlock) {
		return migrate.Unfinished(errors.New(err.Error()))
	}
	return err
}

// finalSQL checks the locked table once more, for DDL that was not logged, and gives the statement
// that sets the shadow's AUTO_INCREMENT counter.
func (h *shadow) finalSQL(ctx context.Context) (string, error) {
	now, err := h.db.Definition(ctx, h.table())
	if err != nil {
		return "", err
	}
	if err := h.checkDefinition(now); err != nil {
		return "", err
	}
	triggers, err := h.db.TriggerNames(ctx, h.table())
	if err != nil {
		return "", err
	}
	if len(slices.DeleteFunc(triggers, h.isOurs)) != len(h.Before.Triggers) {
		return "", changedMeanwhile(h.table(), "its triggers differ")
	}
	if err := h.capture.confirm(ctx); err != nil {
		return "", err
	}
	// On MariaDB the statement also empties the table cache of the shadow, or the bridge would meet error 1442. See keyLog.
	evicts := h.Settings.MariaDB && !h.After.HasLongUnique()
	if !evicts && !h.After.HasAutoIncrement() {
		return "", nil
	}
	// The server raises a counter that is too low to one past the highest value.
	counter := cmp.Or(h.Counter, strconv.FormatUint(max(now.AutoIncrement, 1), 10))
	return alterSQL(h.at, []string{"AUTO_INCREMENT = " + counter}, inPlace), nil
}

func (c *crew) isSwapped(ctx context.Context) (bool, error) {
	h := c.members[0]
	if h.Swapped || !h.Armed {
		return h.Swapped, nil
	}
	return h.db.Exists(ctx, h.Old)
}
