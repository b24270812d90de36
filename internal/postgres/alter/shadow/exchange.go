package shadow

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/announce"
)

// exchange is one table's part in a swap: the statements that put its shadow in its place.
type exchange struct {
	state         *Table
	job           *migrate.Job
	serverVersion int
	// notice is what the copies are told, or nil if there is no one to tell.
	notice *announce.Notice
	// views are the materialized views that go with this table, since no earlier one has them.
	views catalog.Tree
	// isAttended says that instep is there after the swap, to drop an old table.
	isAttended bool

	// tree and items are the table in the present attempt. Earlier statements may have renamed it.
	tree  catalog.Tree
	items []catalog.Item
}

// exchanges are those of a transaction, or of one place in it.
type exchanges []*exchange

func newExchanges(c *Config) (all exchanges) {
	var taken catalog.Tree
	for _, t := range c.State.tables() {
		e := &exchange{state: t, job: c.Session.Job, serverVersion: c.Session.Server.Version, isAttended: c.Recording == nil}
		e.views = slices.DeleteFunc(slices.Clone(t.MaterializedViews), func(view catalog.Relation) bool { return slices.Contains(taken, view) })
		taken = append(taken, e.views...)
		all = append(all, e)
	}
	return all
}

func (all exchanges) byPlace() map[int]exchanges {
	groups := map[int]exchanges{}
	for _, e := range all {
		groups[e.state.Places.Swap] = append(groups[e.state.Places.Swap], e)
	}
	return groups
}

func (all exchanges) oids() (oids []uint32) {
	for _, e := range all {
		oids = append(oids, e.state.Tree.OIDs()...)
	}
	return oids
}

// lock locks the tables and all that the swap alters with them, and some more, and checks that the shadows have missed nothing.
// It takes the views before the tables, as their readers do.
func (all exchanges) lock(ctx context.Context, a *session.Attempt, more []session.TableLock) error {
	var tables, work []string
	var live, views catalog.Tree
	for _, e := range all {
		tables = append(tables, e.state.table())
		work = append(work, e.state.shadow(), e.state.log())
		live = append(live, e.state.Tree...)
		views = append(views, e.views...)
	}
	neighbours, err := catalog.Neighbours(ctx, a.Conn, live)
	if err != nil {
		return err
	}
	// Only a role that may write a table can lock it ahead of the statement that needs it.
	const writableSQL = "SELECT oid::regclass::text FROM unnest($1::oid[]) oid WHERE has_table_privilege(oid, 'UPDATE')"
	others, err := postgres.Texts(ctx, a.Conn, writableSQL, neighbours)
	if err != nil {
		return err
	}
	tables = append(tables, others...)
	if err := a.LockOutVacuum(ctx, slices.Concat(tables, session.Tables(more), work)...); err != nil {
		return err
	}
	// That lock keeps DDL off the tables, but for a TRUNCATE that is waiting already.
	for _, e := range all {
		if err := e.checkUnchanged(ctx, a.Conn); err != nil {
			return err
		}
	}
	locks, err := lockSQL(ctx, a.Conn, all.oids(), views)
	if err != nil {
		return err
	}
	if err := a.Run(ctx, locks...); err != nil {
		return err
	}
	var exclusive []session.TableLock
	for _, table := range tables {
		exclusive = append(exclusive, session.TableLock{Table: table, Exclusive: true})
	}
	return a.LockTables(ctx, append(exclusive, more...))
}

// checkUnchanged also reads the table, which spares the application that wait if no statement comes before the swap.
func (e *exchange) checkUnchanged(ctx context.Context, q postgres.Querier) error {
	s := e.state
	fingerprint, err := catalog.Fingerprint(ctx, q, s.Tree.Root().OID)
	if err != nil {
		return err
	}
	if fingerprint != s.Fingerprint {
		return fmt.Errorf("%s was altered, truncated or rewritten while its shadow was being filled", s.Tree.Root())
	}
	if err := checkCaptured(ctx, q, s); err != nil {
		return err
	}
	return e.read(ctx, q)
}

func (e *exchange) read(ctx context.Context, q postgres.Querier) (err error) {
	stored := e.state.Tree
	e.tree, err = catalog.ReadTree(ctx, q, stored.Root().OID, "")
	if err != nil {
		return err
	}
	for i, r := range e.tree {
		at := slices.Index(stored.OIDs(), r.OID)
		if at < 0 || len(e.tree) != len(stored) || r.File != stored[at].File {
			return fmt.Errorf("an earlier statement has truncated or rewritten %s, or changed its partitions\n  move that to a file of its own", stored.Root())
		}
		e.tree[i].CloneSchema = stored[at].CloneSchema
	}
	e.items = nil
	if e.state.Carries {
		e.items, err = catalog.ReadItems(ctx, q, e.tree)
	}
	return err
}

// untruncatedSQL stands in for the fingerprints in a swap that runs later, without instep.
func untruncatedSQL(s *State) string {
	var checks strings.Builder
	for _, r := range collect(s, func(t *Table) []catalog.Relation { return t.Tree }) {
		fmt.Fprintf(&checks, "ASSERT (SELECT relfilenode = %d FROM pg_catalog.pg_class WHERE oid = %d), %s; ", r.File, r.OID,
			postgres.EscapedLiteral(r.String()+" was truncated or rewritten just before instep's swap"))
	}
	return "DO " + postgres.EscapedLiteral("BEGIN "+checks.String()+"END")
}

// replace is the commit.Adoption of the shadows of one place.
func (all exchanges) replace(ctx context.Context, a *session.Attempt) error {
	if err := all.runDeferredChecks(ctx, a); err != nil {
		return err
	}
	changed := false
	for _, e := range all {
		if err := e.renameColumns(ctx, a); err != nil {
			return err
		}
		changed = changed || e.state.Places.AfterOthers || len(e.state.Renames) > 0
	}
	for _, e := range all {
		if !changed {
			break
		}
		if err := e.read(ctx, a.Conn); err != nil {
			return err
		}
	}
	unlink, carried, err := all.carriedItems(ctx, a.Conn)
	if err != nil {
		return err
	}
	for i, e := range all {
		if err := e.replace(ctx, a, unlink, carried[i]); err != nil {
			return err
		}
		unlink = nil
	}
	return nil
}

// runDeferredChecks makes the checks that earlier DML has left pending on the tables which the swap alters, as ALTER TABLE demands.
func (all exchanges) runDeferredChecks(ctx context.Context, a *session.Attempt) error {
	if !all[0].state.Places.AfterOthers {
		return nil
	}
	const sql = `WITH altered (oid) AS (SELECT unnest($1::oid[]) UNION SELECT unnest(ARRAY[conrelid, confrelid]) FROM pg_catalog.pg_constraint
		  WHERE contype = 'f' AND (conrelid = ANY ($1) OR confrelid = ANY ($1)))
		SELECT concat('SET CONSTRAINTS ' || string_agg(name, ', ') || ' IMMEDIATE', '; SET CONSTRAINTS ' || string_agg(name, ', ') FILTER (WHERE condeferred) || ' DEFERRED')
		FROM pg_catalog.pg_constraint, format('%s.%I', connamespace::regnamespace, conname) name
		WHERE condeferrable AND (conrelid IN (TABLE altered) OR confrelid IN (TABLE altered)) HAVING count(*) > 0`
	statements, err := postgres.Texts(ctx, a.Conn, sql, all.oids())
	if err != nil {
		return postgres.Explained(err)
	}
	return a.Run(ctx, statements...)
}

func (e *exchange) renameColumns(ctx context.Context, a *session.Attempt) error {
	if len(e.state.Renames) == 0 {
		return nil
	}
	table, err := catalog.QualifiedTexts(ctx, a.Conn, "SELECT $1::oid::regclass::text", e.state.Tree.Root().OID)
	if err != nil {
		return err
	}
	var statements []string
	for _, rename := range e.state.Renames {
		statements = append(statements, rename.SQL(table[0]))
	}
	return a.Run(ctx, strings.Join(statements, "; "))
}

// carriedItems returns the statements that drop the tables' foreign keys both ways, and for each table those that
// give its shadow the triggers and the like, and the keys of other tables. Its own keys are in the script's statements.
func (all exchanges) carriedItems(ctx context.Context, q postgres.Querier) (unlink []string, carried [][]string, err error) {
	const leftSQL = `SELECT ARRAY(SELECT oid::int8 FROM pg_catalog.pg_constraint WHERE contype = 'f' AND conrelid = ANY ($1)
		UNION ALL SELECT objid::int8 FROM pg_catalog.pg_depend JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
		WHERE classid = 'pg_catalog.pg_statistic_ext'::regclass AND refclassid = 'pg_catalog.pg_class'::regclass
		AND refobjid = ANY ($2) AND attname = ANY ($3::name[]))`
	for _, e := range all {
		var own []string
		var left []int64 // the items that are not carried after all
		if slices.ContainsFunc(e.items, catalog.Item.MadeAtSwap) {
			if err := q.QueryRow(ctx, leftSQL, all.oids(), e.tree.OIDs(), e.state.DroppedColumns).Scan(&left); err != nil {
				return nil, nil, postgres.Explained(err)
			}
		}
		for _, it := range e.items {
			if it.Kind == catalog.ForeignKey && !slices.Contains(unlink, it.Unmake) {
				unlink = append(unlink, it.Unmake)
			}
			switch {
			case slices.Contains(left, it.OID):
			case it.Kind == catalog.ForeignKey && it.Valid:
				own = append(own, it.Make+" NOT VALID")
			case it.OfForeignKey() || it.IsCarried():
				own = append(own, it.Make)
			}
		}
		carried = append(carried, own)
	}
	return unlink, carried, nil
}
