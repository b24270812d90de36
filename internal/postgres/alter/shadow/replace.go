package shadow

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/session"
)

//go:embed sql/detach_kept.sql
var detachKeptSQL string

// replace moves the table out and the shadow in, and points at the shadow what pointed at the table.
// The statements go in two messages, since the application is waiting.
func (e *exchange) replace(ctx context.Context, a *session.Attempt, unlink, carried []string) error {
	s := e.state
	announcement, err := e.announcement(ctx, a.Conn)
	if err != nil {
		return err
	}
	moved := slices.Concat(e.tree, e.views)
	d, err := readDependents(ctx, a.Conn, moved, s.DroppedColumns, e.serverVersion)
	if err != nil {
		return err
	}
	ofViews, err := catalog.ReadItemsOfEach(ctx, a.Conn, e.views)
	if err != nil {
		return err
	}
	for _, it := range ofViews {
		if it.IsCarried() {
			carried = append(carried, it.Make)
		}
	}
	moves := slices.Concat(announcement.before, s.Unlink, unlink, d.releaseSequences, e.moveSQL(d.routines))
	if err := a.Run(ctx, strings.Join(moves, "; ")); err != nil {
		return err
	}
	grantsAndValues, err := readGrantsAndValues(ctx, a.Conn, moved, s.DroppedColumns, d.identities)
	if err != nil {
		return postgres.Explained(err)
	}
	retire, err := e.retireSQL(ctx, a.Conn, d.routineOIDs())
	if err != nil {
		return postgres.Explained(err)
	}
	var references []string
	for _, r := range d.references {
		references = append(references, r.Remake)
	}
	dropWork := []string{"DROP TABLE " + s.log(), "DROP FUNCTION " + s.function(), "DROP SCHEMA " + strings.Join(s.Schemas, ", ")}
	rest := slices.Concat(grantsAndValues, d.ownSequences, d.remakeRoutinesSQL(), d.replaceViews, references, retire,
		s.Late, carried, d.publish, announcement.after, d.defaultGrants, dropWork)
	return a.Run(ctx, strings.Join(rest, "; "))
}

// oldSchema is where a relation goes when another replaces it.
func oldSchema(r catalog.Relation) string { return r.CloneSchema + "_old" }

// asideSchema is one of its own for a materialized view or a function that is replaced, since two may have one name.
func (e *exchange) asideSchema(oid uint32) string {
	return fmt.Sprint(e.tree.Root().CloneSchema, "_", oid)
}

// moveSQL moves each table out and its shadow in, less what the shadow had only for the rebuild.
func (e *exchange) moveSQL(routines []routine) []string {
	s := e.state
	statements := []string{"DROP TRIGGER " + captureTrigger + " ON " + e.tree.Root().Live(), "DROP INDEX IF EXISTS " + s.Schemas[0] + "." + keyIndex}
	for _, r := range routines { // while their signatures mean the old table
		statements = append(statements, "CREATE SCHEMA "+e.asideSchema(r.OID), "ALTER ROUTINE "+r.Signature+" SET SCHEMA "+e.asideSchema(r.OID))
	}
	for _, view := range e.views {
		statements = append(statements, "CREATE SCHEMA "+e.asideSchema(view.OID),
			"ALTER MATERIALIZED VIEW "+view.Live()+" SET SCHEMA "+e.asideSchema(view.OID),
			"ALTER MATERIALIZED VIEW "+view.Clone()+" SET SCHEMA "+postgres.Ident(view.Schema))
	}
	for _, schema := range s.Schemas {
		statements = append(statements, "CREATE SCHEMA "+schema+"_old")
	}
	for _, r := range e.tree {
		if stored := s.Tree[slices.Index(s.Tree.OIDs(), r.OID)]; stored.Name != r.Name {
			statements = append(statements, "ALTER TABLE "+stored.Clone()+" RENAME TO "+postgres.Ident(r.Name))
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
//
// With --keep-old the drop is only tried. So it is if a call of an old function may be waiting for the
// table, which would fail if that function or its row type were gone. Finish then drops them.
func (e *exchange) retireSQL(ctx context.Context, q postgres.Querier, routines []uint32) ([]string, error) {
	s, tree := e.state, e.tree
	old := oldSchema(tree.Root()) + "." + postgres.Ident(tree.Root().Name)
	var aside, oldSchemas []string
	for _, oid := range slices.Concat(routines, e.views.OIDs()) {
		aside = append(aside, e.asideSchema(oid))
	}
	for _, schema := range s.Schemas {
		oldSchemas = append(oldSchemas, schema+"_old")
	}
	var dropUsers []string
	if len(aside) > 0 {
		const dropUsersSQL = `SELECT 'DROP ROUTINE ' || string_agg(oid::regprocedure::text, ', ') FROM unnest($1::oid[]) oid HAVING count(*) > 0
			UNION ALL SELECT 'DROP MATERIALIZED VIEW ' || string_agg(oid::regclass::text, ', ') FROM unnest($2::oid[]) oid HAVING count(*) > 0`
		var err error
		dropUsers, err = catalog.QualifiedTexts(ctx, q, dropUsersSQL, routines, e.views.OIDs())
		if err != nil {
			return nil, err
		}
		dropUsers = append(dropUsers, "DROP SCHEMA "+strings.Join(aside, ", "))
	}
	keeps := e.job.Options.KeepOld
	s.Lingering = nil
	if e.isAttended && s.MayLinger && len(routines) > 0 {
		s.Lingering = aside
	}
	if !keeps && s.Lingering == nil {
		return append(dropUsers, "DROP TABLE "+old, "DROP SCHEMA "+strings.Join(oldSchemas, ", ")), nil
	}
	detach, err := postgres.Texts(ctx, q, detachKeptSQL, slices.Concat(tree, e.views).OIDs())
	if err != nil {
		return nil, err
	}
	hide, err := postgres.Texts(ctx, q, hideKeptRowsSQL, tree.OIDs())
	if err != nil {
		return nil, err
	}
	statements := slices.Concat([]string{"SAVEPOINT keep"}, dropUsers, []string{"DROP TABLE " + old, "ROLLBACK TO keep"}, detach, hide)
	if s.Lingering == nil {
		statements = append(statements, dropUsers...)
	}
	if keeps {
		e.job.Tell("the old table will be kept as " + old)
	} else {
		s.Lingering = append(s.Lingering, oldSchemas...)
	}
	return statements, nil
}
