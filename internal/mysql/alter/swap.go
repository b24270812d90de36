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
	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// The swap, all under LOCK TABLES:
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

// lockedIdle is how long the server lets a frozen process keep the swap's locks.
const lockedIdle = 5 * time.Second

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

// lock makes one attempt at the swap's locks on the admin connection.
func (h *shadow) lock(ctx context.Context, other syntax.Name, aliases ...string) error {
	tables, err := lockSet(ctx, h.db, h.change)
	if err != nil {
		return err
	}
	tables = append(tables, other)
	for _, table := range tables {
		aliases = append(aliases, table.SQL()+" WRITE")
	}
	sql := fmt.Sprintf("SET wait_timeout = %.0f; LOCK TABLES %s", (lockedIdle + h.job.Options.LockTimeout).Seconds(), strings.Join(aliases, ", "))
	return retryable(h.locker.Try(ctx, h.admin, sql, tables))
}

// keepDeadline lets the writers go once the drain has kept them waiting for the lock timeout.
func (s *session) keepDeadline(ctx context.Context) error {
	if s.lockedUntil.IsZero() || time.Now().Before(s.lockedUntil) {
		return nil
	}
	s.lockedUntil = time.Time{}
	return mysql.Run(ctx, s.conn, "UNLOCK TABLES; SET wait_timeout = 31536000")
}

// Swap implements rebuild.Shadow.
func (h *shadow) Swap(ctx context.Context, drain func(rebuild.Session) error) (err error) {
	if err := errors.Join(h.checkUnchanged(ctx), h.checkAncestry(ctx)); err != nil {
		return err
	}
	if err := h.checkShadow(ctx); err != nil {
		return err
	}
	if !h.Armed {
		h.Armed = true
		if err := h.saveState(ctx); err != nil {
			return err
		}
	}
	arm, err := h.armSQL(ctx)
	if err != nil {
		return err
	}
	tidy, err := h.tidySQL(ctx, h.afterRename())
	if err != nil {
		return err
	}
	sent := false
	err = h.locked(ctx, func(s *session) error {
		if err := drain(s); err != nil {
			return err
		}
		if s.lockedUntil.IsZero() {
			return blocked{fmt.Errorf("the last changes to %s take longer than --lock-timeout to replay", h.table())}
		}
		first, err := h.finalSQL(ctx)
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		sent = true
		tidy[0] = packet(neutralText, "SET foreign_key_checks = 0", first, arm, tidy[0])
		return h.send(context.WithoutCancel(ctx), tidy)
	})
	if sent && mysql.Is(err, mysql.ErLockTimeout, mysql.ErDeadlock) {
		return blocked{fmt.Errorf("the swap of %s had to wait: %w", h.table(), err)}
	}
	return err
}

// locked runs work on the admin connection with the swap's locks held.
func (h *shadow) locked(ctx context.Context, work func(*session) error) (err error) {
	defer func() {
		if reset := h.resetAdmin(context.WithoutCancel(ctx)); reset != nil {
			err = reset
		}
		if errors.Is(err, migrate.ErrBlocked) || mysql.Is(err, mysql.ErLockTimeout, mysql.ErDeadlock) {
			if failed := h.ensureAddress(ctx); failed != nil {
				err = failed
			}
		}
	}()
	s, err := h.sessionOn(ctx, h.admin)
	if err != nil {
		return err
	}
	if err := h.lock(ctx, h.at, h.table().SQL()+sourceAlias+" READ", h.at.SQL()+shadowAlias+" READ"); err != nil {
		return err
	}
	s.lockedUntil = time.Now().Add(h.job.Options.LockTimeout)
	return work(s)
}

// send runs the swap's packets. If one fails, it goes back or on while the locks are still held.
func (h *shadow) send(ctx context.Context, packets []string) error {
	var err error
	for i := 0; i < len(packets) && err == nil; i++ {
		err = runAll(ctx, h.admin, packets[i])
	}
	if err == nil || mysql.IsDisconnect(err) {
		return err
	}
	if swapped, failed := h.isSwapped(ctx); failed != nil {
		return failed
	} else if swapped {
		return h.tidyLocked(ctx)
	}
	if _, failed := h.locate(ctx); failed != nil {
		return failed
	}
	if failed := h.disarm(ctx); failed != nil {
		return failed
	}
	return fmt.Errorf("cannot swap %s: %w", h.table(), err)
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
	if len(triggers) != len(h.Before.Triggers) {
		return "", changedMeanwhile(h.table(), "its triggers differ")
	}
	if !slices.ContainsFunc(h.After.Columns, func(c mysql.Column) bool { return c.AutoIncrement }) {
		return "", nil
	}
	// The server raises a counter that is too low to one past the highest value.
	counter := cmp.Or(h.Counter, strconv.FormatUint(max(now.AutoIncrement, 1), 10))
	return alterSQL(h.at, []string{"AUTO_INCREMENT = " + counter}, inPlace), nil
}

func (h *shadow) isSwapped(ctx context.Context) (bool, error) {
	if h.Swapped || !h.Armed {
		return h.Swapped, nil
	}
	return h.db.Exists(ctx, h.Old)
}
