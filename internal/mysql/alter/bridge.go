package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild/keyreplay"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
	"instep/internal/wait"
)

// MariaDB cannot RENAME under LOCK TABLES. So its swap first builds a bridge, with which the table
// and the shadow stay equal without instep:
//
//  1. Under the locks, drain. Give the table triggers that repeat each write on the shadow, and the
//     shadow its stand-ins. Point the children at the shadow.
//  2. Without the locks, RENAME. This is the commit point.
//  3. Under the locks again, tidy as on MySQL.
//
// While the bridge stands nothing may be replayed: a delete would cascade to the children.
//
// Taking the bridge down needs the very lock that the RENAME may fail to get, so it can outlast
// instep. It therefore refuses a row that does not fit the shadow only while the admin connection
// holds a named lock. Without that lock it lets the write pass, and the shadow is stale: there is
// then no RENAME until the bridge has been taken down and every row compared.

// renameAttempts is how often the RENAME is tried before the bridge is given up.
const renameAttempts = 3

// misfits are the errors by which a table refuses a row's values: NULL, a duplicate, a missing
// parent, a failed check, no partition for it, or a value that its type cannot hold.
const misfits = "1048, 1062, 1586, 1452, 4025, 1526, 1118, 1264, 1265, 1292, 1365, 1366, 1367, 1406, 1416, 1690, 1918, 4078"

func (c *crew) bridgeLock() string { return lockName("bridge", c.members[0].Token) }

// bridging holds while a bridge's trigger writes to the shadow, whose stand-ins must then not
// fire. It goes by the statement's time, since a KILL QUERY could leave a flag set for good.
const bridging = "(@instep_bridging <=> UTC_TIMESTAMP(6))"

var events = []string{"DELETE", "UPDATE", "INSERT"} // in this order no prefix of them lets a stale row refuse a write

func (c *crew) swapOverBridge(ctx context.Context, drain func(keyreplay.Session) error) error {
	if err := c.each(ctx, (*shadow).layPiers); err != nil {
		return err
	}
	var triggers, keys []string
	storage := map[*shadow]string{}
	for _, h := range c.members {
		own, err := h.bridgeTriggers(ctx)
		if err != nil {
			return err
		}
		moves, err := h.bridgeKeys(ctx)
		if err != nil {
			return err
		}
		storage[h], err = c.storageOf(ctx, h.Before)
		if err != nil {
			return err
		}
		triggers, keys = append(triggers, own...), append(keys, moves...)
	}
	build := packet(slices.Concat([]string{"DO GET_LOCK(" + c.bridgeLock() + ", 0)"}, triggers, keys)...)
	standing := false
	err := c.locked(ctx, func(s sessions) error {
		if err := c.drainThen(ctx, s, drain, []string{build}); err != nil {
			return err
		}
		// The short timeouts stay, so that a frozen process loses the named lock too.
		standing = true
		if err := runAll(context.WithoutCancel(ctx), c.admin, "UNLOCK TABLES", neutralText, "SET foreign_key_checks = 1"); err != nil {
			return err
		}
		err := c.cross(ctx, storage)
		standing = err != nil
		return err
	})
	switch {
	case err == nil:
		return c.checkCrossed(ctx, storage)
	case standing && ctx.Err() != nil:
		c.tryToDismantle(context.WithoutCancel(ctx))
	case standing && errors.Is(err, migrate.ErrBlocked):
		if err := c.disarm(ctx, c.members, false); err != nil {
			return stranded(err)
		}
		return stale{err}
	}
	return err
}

// tryToDismantle makes one attempt before an exit. If that fails, the next run takes the bridge down.
func (c *crew) tryToDismantle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	swapped, err := c.isSwapped(ctx)
	if err == nil && !swapped && c.claim.check(ctx, c.admin) == nil {
		_ = c.lockAndDismantle(ctx, c.members)
	}
}

// stale keeps an error's text and makes it a keyreplay.ErrStale too.
type stale struct{ error }

func (s stale) Unwrap() []error { return []error{s.error, keyreplay.ErrStale} }

// layPiers makes triggers that only name the shadow. Without them, a statement that had given way
// to LOCK TABLES would meet the real ones unprepared, and fail with error 1146.
func (h *shadow) layPiers(ctx context.Context) error {
	present, err := h.db.TriggerNames(ctx, h.table())
	for i, event := range events {
		if err == nil && !slices.Contains(present, h.standIn('b', i)) {
			err = h.install(ctx, hook{table: h.table(), name: h.standIn('b', i), when: "AFTER " + event, body: "IF 0 THEN DELETE FROM " + h.at.SQL() + "; END IF"})
		}
	}
	return err
}

// bridgeTriggers gives the shadow's stand-ins, and the triggers that take the piers' place. They
// fire before the user's, which may write a child of the row.
func (h *shadow) bridgeTriggers(ctx context.Context) ([]string, error) {
	statements, err := h.standInTriggers(ctx)
	if err != nil {
		return nil, err
	}
	strict, lenient := h.bridgeWrites()
	for i, event := range events {
		trigger := mysql.Trigger{When: "AFTER " + event, SQLMode: h.sqlMode, Charset: "utf8mb4", Collation: "utf8mb4_general_ci"}
		first := ""
		if j := slices.IndexFunc(h.Before.Triggers, func(t mysql.Trigger) bool { return t.When == trigger.When }); j >= 0 {
			first = h.Before.Triggers[j].Name
		}
		create, err := createTriggerSQL(ctx, h.db, trigger, h.standIn('b', i), h.table(), first,
			"BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN SET @instep_bridging = NULL; RESIGNAL; END; SET @instep_bridging = UTC_TIMESTAMP(6); "+
				"BEGIN DECLARE EXIT HANDLER FOR "+misfits+" BEGIN IF IS_USED_LOCK("+h.bridgeLock()+") THEN RESIGNAL; END IF; "+lenient[i]+"; END; "+
				strict[i]+"; END; SET @instep_bridging = NULL; END")
		if err != nil {
			return nil, err
		}
		statements = append(statements, "DROP TRIGGER "+h.table().Sibling(h.standIn('b', i)).SQL(), create, neutralText)
	}
	return statements, nil
}

// bridgeWrites gives, for each event, the statement that repeats a write on the shadow, and the one
// for a row that does not fit. That keeps only the keys right, since the shadow enforces the foreign keys.
func (h *shadow) bridgeWrites() (strict, lenient []string) {
	columns, values := h.filling("NEW")
	keyColumns := h.sourceKey().names()
	for _, fk := range h.Before.ForeignKeys() {
		if fk.Child == h.table() {
			keyColumns = append(keyColumns, fk.Columns...)
		}
		if fk.Parent == h.table() {
			keyColumns = append(keyColumns, fk.ParentColumns...)
		}
	}
	var all, keys []string
	for i, f := range h.fills {
		if f.constant != "" {
			continue
		}
		all = append(all, syntax.Ident(columns[i])+" = "+values[i])
		if overlap(keyColumns, []string{f.from.Name}) {
			keys = append(keys, all[len(all)-1])
		}
	}
	if keys == nil { // the key is generated
		keys = all
	}
	where := " WHERE " + h.shadowKey().joins(newKeyset("OLD", h.key))
	update := func(assignments []string) string {
		return "UPDATE " + h.at.SQL() + " SET " + strings.Join(assignments, ", ") + where
	}
	into := " INTO " + h.at.SQL() + " (" + syntax.Idents(columns) + ") VALUES (" + strings.Join(values, ", ") + ")"
	strict = []string{"DELETE FROM " + h.at.SQL() + where, update(all), "INSERT" + into}
	if h.zoneDependent() != "" {
		for i := range strict {
			strict[i] = "SET STATEMENT time_zone = " + syntax.Literal(h.timeZone) + " FOR " + strict[i]
		}
	}

	const unchecked = "SET STATEMENT check_constraint_checks = 0"
	lenient = []string{"DO 0", unchecked + " FOR " + update(keys), unchecked + ", foreign_key_checks = 0 FOR INSERT IGNORE" + into}
	// A row that the shadow lacks has nothing to stop the delete of its parent, which would then cascade to it.
	if slices.ContainsFunc(h.Before.Parents, func(fk mysql.ForeignKey) bool { return !fk.ActsOnDelete() }) {
		lenient[2] += "; IF ROW_COUNT() = 0 THEN RESIGNAL; END IF"
		return strict, lenient
	}
	for i := range lenient {
		lenient[i] = "BEGIN DECLARE EXIT HANDLER FOR " + misfits + " BEGIN END; " + lenient[i] + "; END"
	}
	return strict, lenient
}

// replacement is a foreign key that stands in for one of the user's, on the same table.
type replacement struct{ real, standIn mysql.ForeignKey }

// replacements gives the children's keys to the shadow, and the table's own keys made lenient: the
// shadow enforces those, and after the RENAME the old rows must refuse no change of a parent,
// nor a cascade that reaches them through other old rows.
func (h *shadow) replacements(standIns []mysql.ForeignKey) (all []replacement) {
	for i, now := range h.keysOf(h.After) {
		before := h.keysOf(h.Before)
		j := slices.IndexFunc(before, func(fk mysql.ForeignKey) bool { return fk.Child == now.Child && fk.Name == now.Name })
		if j < 0 {
			continue
		}
		r := replacement{before[j], standIns[i]}
		if now.Child == h.table() {
			r.standIn = r.real
			r.standIn.Name = h.standIn('l', i)
			if !r.real.ActsOnDelete() {
				r.standIn.OnDelete = "CASCADE"
			}
			if !r.real.ActsOnUpdate() && !slices.ContainsFunc(r.real.Columns, h.Before.Definition.Computes) { // or the server refuses
				r.standIn.OnUpdate = "CASCADE"
			}
			if r.standIn.OnDelete == r.real.OnDelete && r.standIn.OnUpdate == r.real.OnUpdate {
				continue
			}
		}
		all = append(all, r)
	}
	return all
}

func replaceKeySQL(old, now mysql.ForeignKey) string {
	return alterSQL(old.Child, slices.Concat(keepIndexes(now.Indexes), []string{"DROP FOREIGN KEY " + syntax.Ident(old.Name), now.Add()}), inPlace)
}

func (h *shadow) bridgeKeys(ctx context.Context) ([]string, error) {
	standIns, err := h.standInKeys(ctx)
	if err != nil {
		return nil, err
	}
	statements := addKeysSQL(slices.DeleteFunc(slices.Clone(standIns), func(fk mysql.ForeignKey) bool { return fk.Child != h.at }))
	for _, r := range h.replacements(standIns) {
		statements = append(statements, replaceKeySQL(r.real, r.standIn))
	}
	return statements, nil
}

// cross renames the tables.
//
// No lock keeps other DDL out meanwhile, and any that had waited for the swap's locks runs first.
// So the tables are looked at before each attempt, and once more under their old names.
func (c *crew) cross(ctx context.Context, storage map[*shadow]string) error {
	var tables []syntax.Name
	for _, h := range c.members {
		tables = append(tables, h.table(), h.at)
	}
	for attempt := 1; ; attempt++ {
		for _, h := range c.members {
			if how, err := h.unbridged(ctx, h.table(), storage[h]); err != nil {
				return err
			} else if how != "" {
				return changedMeanwhile(h.table(), how)
			}
		}
		err := retryable(c.locker.Try(ctx, c.admin, c.renameSQL(), tables))
		if !errors.Is(err, migrate.ErrBlocked) || attempt == renameAttempts {
			return err
		}
		if err := wait.Sleep(ctx, c.job.Options.LockTimeout); err != nil {
			return err
		}
	}
}

// checkCrossed reports DDL that came between the last look and the RENAME.
func (c *crew) checkCrossed(ctx context.Context, storage map[*shadow]string) error {
	return c.each(ctx, func(h *shadow, ctx context.Context) error {
		how, err := h.unbridged(ctx, h.Old, storage[h])
		if how == "" {
			return err
		}
		h.KeepOld = true
		c.job.Flaw(fmt.Errorf("another session changed %s just before it was swapped: %s\n"+
			"  the new table lacks that change, so make it again; the old one is kept as %s", h.table(), how, h.Old))
		return c.saveState(ctx)
	})
}

// unbridged describes DDL that the bridge has not carried over from the table, which now has this name, or is "".
func (h *shadow) unbridged(ctx context.Context, name syntax.Name, storage string) (string, error) {
	now, err := h.db.Table(ctx, name)
	if err != nil {
		return "", err
	} else if now == nil {
		return "it is gone", nil
	}
	stored, err := h.storageOf(ctx, now)
	theirs := slices.DeleteFunc(now.Triggers, func(t mysql.Trigger) bool { return h.isOurs(t.Name) })
	sameTrigger := func(a, b mysql.Trigger) bool {
		return a.Name == b.Name && a.When == b.When && string(a.Body) == string(b.Body)
	}
	isStranger := func(fk mysql.ForeignKey) bool {
		return !slices.ContainsFunc(h.members, func(m *shadow) bool { return fk.Child == m.table() || fk.Child == m.Old })
	}
	switch {
	case err != nil:
		return "", err
	case stored != storage:
		return "it was truncated, rebuilt or replaced", nil
	case !slices.EqualFunc(theirs, h.Before.Triggers, sameTrigger):
		return "its triggers differ", nil
	case len(now.Parents) != len(h.Before.Parents) || slices.ContainsFunc(now.Children, isStranger):
		return "its foreign keys, or those that refer to it, differ", nil
	}
	now.Definition.ForeignKeys = h.Before.Definition.ForeignKeys
	return differenceOf(h.Before.Definition, now.Definition), nil
}

// dismantle takes down what there is of the bridges. The foreign keys go back before the triggers
// go, and all under the swap's locks, since a shadow that is left behind must refuse nothing.
func (c *crew) dismantle(ctx context.Context, found []*shadow) error {
	var restore, keys, triggers []string
	for _, h := range found {
		standIns, err := h.standInKeys(ctx)
		if err != nil {
			return err
		}
		for _, r := range h.replacements(standIns) {
			now, err := c.db.Parents(ctx, r.real.Child)
			if err != nil {
				return err
			}
			if slices.ContainsFunc(now, func(fk mysql.ForeignKey) bool { return fk.Name == r.standIn.Name }) {
				r.real.Indexes = nil
				restore = append(restore, replaceKeySQL(r.standIn, r.real))
			}
		}
		own, err := c.db.Parents(ctx, h.at)
		if err != nil {
			return err
		}
		keys = append(keys, dropKeysSQL(own)...)
		for i := range events {
			triggers = append(triggers, "DROP TRIGGER IF EXISTS "+h.table().Sibling(h.standIn('b', len(events)-1-i)).SQL())
		}
		for i := range h.Before.Triggers {
			triggers = append(triggers, "DROP TRIGGER IF EXISTS "+h.table().Sibling(h.standIn('t', i)).SQL())
		}
	}
	err := runAll(ctx, c.admin, slices.Concat([]string{neutralText, "SET foreign_key_checks = 0"}, restore, keys, triggers)...)
	if err != nil {
		return fmt.Errorf("cannot remove what an interrupted swap of %s left: %w", c.subject(), err)
	}
	return nil
}
