package swap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/capture"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// TablesToLock returns the user's tables that a swap must lock. Altering a table's foreign
// keys waits for readers of its parents and of its own children.
func TablesToLock(ctx context.Context, db *mysql.DB, c *spec.Change) ([]syntax.Name, error) {
	names := c.RelatedTables()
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

// furtherLocks gives the tables to lock for a shadow beside the user's, and any further items of the LOCK TABLES.
type furtherLocks func(*shadow.Table) (tables []syntax.Name, items []string)

// lock makes one attempt at the swap's locks, on the admin connection.
func lock(ctx context.Context, group *shadow.Group, further furtherLocks) error {
	var tables []syntax.Name
	var items []string
	for _, t := range group.Tables {
		users, err := TablesToLock(ctx, group.DB, &t.Spec.Change)
		if err != nil {
			return err
		}
		own, ownItems := further(t)
		for _, table := range append(users, own...) {
			if !slices.Contains(tables, table) {
				tables = append(tables, table)
				items = append(items, table.SQL()+" WRITE")
			}
		}
		items = append(items, ownItems...)
	}
	timeouts := mysql.ShortTimeouts(mysql.MaxSilence + group.Job.Options.LockTimeout)
	return group.Admin.Try(ctx, "SET "+timeouts+"; LOCK TABLES "+strings.Join(items, ", "), tables...)
}

// underLocks makes one attempt at the locks, and runs DDL while it holds them. An interrupt does not stop that DDL.
func underLocks(ctx context.Context, group *shadow.Group, further furtherLocks, work func(context.Context) error) (err error) {
	defer func() {
		resetErr := group.Admin.Reset(context.WithoutCancel(ctx))
		err = errors.Join(err, resetErr)
	}()
	if err := lock(ctx, group, further); err != nil {
		return err
	}
	return work(context.WithoutCancel(ctx))
}

// StopWriters makes one attempt at the swap's locks, and calls drain while it holds them.
// The sessions' connection frees the locks early if drain outlasts the lock timeout.
func StopWriters(ctx context.Context, group *shadow.Group, captures *capture.Set, drain Drain) (err error) {
	defer func() {
		if resetErr := group.Admin.Reset(context.WithoutCancel(ctx)); resetErr != nil {
			err = resetErr
		}
		// The rebuild goes on, and the attempt may have dropped the lookup keys.
		if isLockFailure(err) {
			if lookupErr := group.Each(ctx, (*shadow.Table).EnsureLookupKey); lookupErr != nil {
				err = lookupErr
			}
		}
	}()
	sessions, err := group.SessionsOn(ctx, group.Admin.Conn)
	if err != nil {
		return err
	}
	err = lock(ctx, group, func(t *shadow.Table) ([]syntax.Name, []string) {
		return append([]syntax.Name{t.Name}, captures.Of(t).KeyLogTables()...), t.AliasLocks()
	})
	if err != nil {
		return err
	}
	sessions.Conn().LockedUntil(time.Now().Add(group.Job.Options.LockTimeout))
	return drain(sessions)
}

// TooSlow is the migrate.ErrBlocked for a drain that has had to let the writers go.
func TooSlow(group *shadow.Group) error {
	return ddl.Blocked(fmt.Errorf("the last changes to %s take longer than --lock-timeout to replay", group))
}

func isLockFailure(err error) bool {
	return errors.Is(err, migrate.ErrBlocked) || mysql.Is(err, mysql.ErLockTimeout, mysql.ErDeadlock)
}

// needsRecovery keeps a swap that is half done from being attempted again without Recover. That would
// replay first, and a replay's deletes would cascade to the children that refer to the shadow.
func needsRecovery(err error) error {
	if isLockFailure(err) {
		return migrate.Unfinished(errors.New(err.Error()))
	}
	return err
}
