package swap

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/capture"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/syntax"
)

// attempt is the part of one swap attempt that is the same on both servers.
type attempt struct {
	group    *shadow.Group
	captures *capture.Set
	drain    Drain
}

// rollBackFunc takes back step 2 for the shadows that exist, while the attempt's locks are held.
type rollBackFunc func(ctx context.Context, existing []*shadow.Table) error

// stopWriters runs work under the swap's locks.
func (a *attempt) stopWriters(ctx context.Context, work Drain) error {
	return StopWriters(ctx, a.group, a.captures, work)
}

// drainAndSend drains, looks at the locked tables once more, and sends the packets.
// Once the first packet is on its way, an interrupt stops nothing.
func (a *attempt) drainAndSend(ctx context.Context, sessions shadow.Sessions, packets []string, rollBack rollBackFunc) error {
	if err := a.drain(sessions); err != nil {
		return err
	}
	if sessions.Conn().TimedOut() {
		return TooSlow(a.group)
	}
	first := []string{ddl.NeutralText, a.group.Admin.TimeZoneSQL(), "SET foreign_key_checks = 0"}
	for _, t := range a.group.Tables {
		now, err := a.checkLocked(ctx, t)
		if err != nil {
			return err
		}
		first = append(first, counterSQL(t, now))
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	packets[0] = ddl.Packet(append(first, packets[0])...)
	ctx = context.WithoutCancel(ctx)
	err := sendEach(ctx, a.group.Admin, packets)
	if err == nil || mysql.IsDisconnect(err) {
		return err
	}
	return a.recoverLocked(ctx, err, rollBack)
}

func sendEach(ctx context.Context, admin *ddl.Admin, packets []string) error {
	for _, packet := range packets {
		if err := admin.Send(ctx, packet); err != nil {
			return err
		}
	}
	return nil
}

// checkLocked looks for DDL on a table that was not logged, and returns the table's definition.
func (a *attempt) checkLocked(ctx context.Context, t *shadow.Table) (syntax.Definition, error) {
	now, err := a.group.DB.Definition(ctx, t.Source())
	if err != nil {
		return now, err
	}
	if err := t.CheckSourceDefinition(now); err != nil {
		return now, err
	}
	triggers, err := a.group.DB.TriggerNames(ctx, t.Source())
	if err != nil {
		return now, err
	}
	if len(slices.DeleteFunc(triggers, a.group.Specs.Owns)) != len(t.Spec.Before.Triggers) {
		return now, shadow.ChangedMeanwhile(t.Source(), "its triggers differ")
	}
	return now, a.captures.Of(t).Confirm(ctx)
}

// counterSQL sets the shadow's AUTO_INCREMENT counter from the table's definition, or is "".
func counterSQL(t *shadow.Table, source syntax.Definition) string {
	r := t.Spec
	// On MariaDB the statement also takes the shadow out of the table cache. Otherwise the bridge's triggers
	// would meet error 1442 under the application's LOCK TABLES, since the shadow has been read before.
	evicts := r.Settings.MariaDB && !r.After.HasLongUnique()
	if !evicts && !r.After.HasAutoIncrement() {
		return ""
	}
	// The server raises a counter that is too low to one past the highest value.
	counter := r.Counter
	if counter == "" {
		counter = strconv.FormatUint(max(source.AutoIncrement, 1), 10)
	}
	return ddl.Alter(t.Name, []string{"AUTO_INCREMENT = " + counter}, ddl.InPlace)
}

// recoverLocked answers a packet's failure while the locks are still held. After the RENAME it goes on, and before it back.
func (a *attempt) recoverLocked(ctx context.Context, failure error, rollBack rollBackFunc) error {
	swapped, err := isSwapped(ctx, a.group)
	if err != nil {
		return needsRecovery(err)
	}
	if swapped {
		return needsRecovery(restoreNames(ctx, a.group))
	}
	existing, err := a.group.Existing(ctx)
	if err != nil {
		return needsRecovery(err)
	}
	if len(existing) > 0 {
		if err := rollBack(ctx, existing); err != nil {
			return needsRecovery(err)
		}
	}
	if mysql.Is(failure, mysql.ErLockTimeout, mysql.ErDeadlock) {
		return ddl.Blocked(fmt.Errorf("the swap of %s had to wait: %w", a.group, failure))
	}
	return fmt.Errorf("cannot swap %s: %w", a.group, failure)
}
