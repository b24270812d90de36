package shadow

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/announce"
)

//go:embed sql/detach_kept.sql
var detachKeptSQL string

// exchange is one table's part in a swap: its locks, and the statements that put its shadow in its place.
type exchange struct {
	state         *State
	job           *migrate.Job
	serverVersion int
	// notice is what the copies are told, or nil if there is no one to tell.
	notice *announce.Notice
}

func newExchange(c *Config) *exchange {
	return &exchange{state: c.State, job: c.Session.Job, serverVersion: c.Session.Server.Version}
}

// lock locks the table and all that the swap alters with it, and checks that the shadow has missed nothing.
// It takes the views before the tables, as their readers do.
func (e *exchange) lock(ctx context.Context, a *session.Attempt) error {
	s := e.state
	neighbours, err := catalog.Neighbours(ctx, a.Conn, s.Tree)
	if err != nil {
		return err
	}
	// Only a role that may write a table can lock it ahead of the statement that needs it.
	const writableSQL = "SELECT oid::regclass::text FROM unnest($1::oid[]) oid WHERE has_table_privilege(oid, 'UPDATE')"
	others, err := postgres.Texts(ctx, a.Conn, writableSQL, neighbours)
	if err != nil {
		return err
	}
	tables := append([]string{s.table()}, others...)
	if err := a.LockOutVacuum(ctx, slices.Concat(tables, []string{s.shadow(), s.log()})...); err != nil {
		return err
	}
	// That lock keeps DDL off the table, but for a TRUNCATE that is waiting already.
	fingerprint, err := catalog.Fingerprint(ctx, a.Conn, s.Tree.Root().OID)
	if err != nil {
		return err
	}
	if fingerprint != s.Fingerprint {
		return fmt.Errorf("%s was altered, truncated or rewritten while its shadow was being filled", s.Tree.Root())
	}
	if err := checkCaptured(ctx, a.Conn, s); err != nil {
		return err
	}
	locks, err := postgres.Texts(ctx, a.Conn, lockViewsSQL, s.Tree.OIDs())
	if err != nil {
		return err
	}
	for _, table := range tables {
		locks = append(locks, "LOCK TABLE "+table+" IN ACCESS EXCLUSIVE MODE")
	}
	return a.Run(ctx, locks...)
}

// untruncatedSQL stands in for the fingerprint in a swap that runs later, without instep.
func (e *exchange) untruncatedSQL() string {
	var checks strings.Builder
	for _, r := range e.state.Tree {
		fmt.Fprintf(&checks, "ASSERT (SELECT relfilenode = %d FROM pg_catalog.pg_class WHERE oid = %d), %s; ", r.File, r.OID,
			postgres.EscapedLiteral(r.String()+" was truncated or rewritten just before instep's swap"))
	}
	return "DO " + postgres.EscapedLiteral("BEGIN "+checks.String()+"END")
}

// replace is the commit.Adoption of a shadow. It moves the table out and the shadow in, and points at the
// shadow what pointed at the table. The statements go in two messages, since the application is waiting.
func (e *exchange) replace(ctx context.Context, a *session.Attempt) error {
	s := e.state
	announcement, err := e.announcement(ctx, a.Conn)
	if err != nil {
		return err
	}
	d, err := readDependents(ctx, a.Conn, s, e.serverVersion)
	if err != nil {
		return err
	}
	moves := slices.Concat(announcement.before, s.Unlink, d.releaseSequences, e.moveSQL())
	if err := a.Run(ctx, strings.Join(moves, "; ")); err != nil {
		return err
	}
	grantsAndValues, err := readGrantsAndValues(ctx, a.Conn, s, d.identities)
	if err != nil {
		return postgres.Explained(err)
	}
	retire, err := e.retireSQL(ctx, a.Conn)
	if err != nil {
		return postgres.Explained(err)
	}
	dropWork := []string{"DROP TABLE " + s.log(), "DROP FUNCTION " + s.function(), "DROP SCHEMA " + strings.Join(s.Schemas, ", ")}
	rest := slices.Concat(grantsAndValues, d.ownSequences, d.replaceViews, retire,
		s.Late, d.publish, announcement.after, d.defaultGrants, dropWork)
	return a.Run(ctx, strings.Join(rest, "; "))
}

// oldSchema is where a table goes when its shadow replaces it.
func oldSchema(r catalog.Relation) string { return r.CloneSchema + "_old" }

// moveSQL moves each table out and its shadow in, less what the shadow had only for the rebuild.
func (e *exchange) moveSQL() []string {
	s := e.state
	statements := []string{"DROP TRIGGER " + captureTrigger + " ON " + s.table(), "DROP INDEX IF EXISTS " + s.Schemas[0] + "." + keyIndex}
	made := map[string]bool{}
	for _, r := range s.Tree {
		if !made[oldSchema(r)] {
			made[oldSchema(r)] = true
			statements = append(statements, "CREATE SCHEMA "+oldSchema(r))
		}
		statements = append(statements,
			"ALTER TABLE "+r.Live()+" SET SCHEMA "+oldSchema(r),
			showRowsSQL(r),
			"ALTER TABLE "+r.Clone()+" REPLICA IDENTITY DEFAULT",
			"DROP INDEX IF EXISTS "+r.CloneSchema+"."+identityIndex(r),
			"ALTER TABLE "+r.Clone()+" SET SCHEMA "+postgres.Ident(r.Schema))
	}
	return statements
}

// retireSQL drops the old table. Without CASCADE, that proves that nothing still points at it.
// With --keep-old the drop is only tried.
func (e *exchange) retireSQL(ctx context.Context, q postgres.Querier) ([]string, error) {
	tree := e.state.Tree
	old := oldSchema(tree.Root()) + "." + postgres.Ident(tree.Root().Name)
	if !e.job.Options.KeepOld {
		var schemas []string
		for _, r := range tree {
			if !slices.Contains(schemas, oldSchema(r)) {
				schemas = append(schemas, oldSchema(r))
			}
		}
		return []string{"DROP TABLE " + old, "DROP SCHEMA " + strings.Join(schemas, ", ")}, nil
	}
	detach, err := postgres.Texts(ctx, q, detachKeptSQL, tree.OIDs())
	if err != nil {
		return nil, err
	}
	hide, err := postgres.Texts(ctx, q, hideKeptRowsSQL, tree.OIDs())
	if err != nil {
		return nil, err
	}
	e.job.Tell("the old table will be kept as " + old)
	return slices.Concat([]string{"SAVEPOINT keep", "DROP TABLE " + old, "ROLLBACK TO keep"}, detach, hide), nil
}
