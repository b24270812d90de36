package shadow

import (
	"context"
	_ "embed"
	"fmt"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
)

var (
	//go:embed sql/default_grants.sql
	defaultGrantsSQL string
	//go:embed sql/privileges.sql
	privilegesSQL string
	// viewsSQL takes an expression for each view.
	//go:embed sql/views.sql
	viewsSQL string
)

var (
	// Setting a view's owner locks the view alone, where LOCK TABLE would lock its tables too.
	lockViewsSQL    = fmt.Sprintf(viewsSQL, "format('ALTER VIEW %s OWNER TO %s', v.oid::regclass, v.relowner::regrole)")
	replaceViewsSQL = fmt.Sprintf(viewsSQL, `format('CREATE OR REPLACE VIEW %s%s AS %s', v.oid::regclass,
		' WITH (' || array_to_string(v.reloptions, ', ') || ')', pg_get_viewdef(v.oid))`)
)

// fromSequencesSQL has the sequences s of the columns a of the tables $1, less the columns $2. The dependency
// d is of type 'a' for a serial, and 'i' for an identity.
const fromSequencesSQL = ` FROM pg_depend d JOIN pg_class s ON s.oid = d.objid AND s.relkind = 'S'
	JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
	WHERE d.classid = 'pg_class'::regclass AND d.refclassid = d.classid AND d.refobjid = ANY ($1) AND a.attname <> ALL ($2::text[])`

const (
	releaseSequencesSQL = "SELECT format('ALTER SEQUENCE %s OWNED BY NONE', s.oid::regclass)" + fromSequencesSQL + " AND d.deptype = 'a'"
	ownSequencesSQL     = "SELECT format('ALTER SEQUENCE %s OWNED BY %s.%I', s.oid::regclass, d.refobjid::regclass, a.attname)" +
		fromSequencesSQL + " AND d.deptype = 'a'"
	identitiesSQL = "SELECT s.oid, d.refobjid::regclass::text, a.attname::text" + fromSequencesSQL + " AND d.deptype = 'i'"
)

// publishSQL leaves out a copy's publication that this role may not alter. The announcement sees to that.
func publishSQL(serverVersion int) string {
	return `SELECT concat(format('ALTER PUBLICATION %I ADD TABLE ONLY %s', p.pubname, r.prrelid::regclass), ` +
		catalog.PublicationDetailsSQL(serverVersion) + `)
		FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
		WHERE r.prrelid = ANY ($1) AND pg_has_role(p.pubowner, 'usage') ORDER BY r.oid`
}

// dependents are the statements that move what depends on a table over to its shadow. They name the table,
// and so mean the shadow once that has its name.
type dependents struct {
	// releaseSequences come before the move, and the others after it.
	releaseSequences, ownSequences []string
	replaceViews                   []string
	publish                        []string
	// defaultGrants are for a sequence that the statement adds. It was made outside the table's schema, and
	// has missed that schema's default privileges.
	defaultGrants []string
	identities    []identity
}

// identity is an identity column. Its sequence goes with the old table.
type identity struct {
	Sequence      uint32
	Table, Column string
}

// readDependents must be called before the move, with the table locked.
func readDependents(ctx context.Context, tx postgres.Querier, tree catalog.Tree, dropped []string, serverVersion int) (d dependents, err error) {
	oids, root := tree.OIDs(), tree.Root()
	queries := []struct {
		into *[]string
		sql  string
		args []any
	}{
		{&d.releaseSequences, releaseSequencesSQL, []any{oids, dropped}},
		{&d.ownSequences, ownSequencesSQL, []any{oids, dropped}},
		{&d.replaceViews, replaceViewsSQL, []any{oids}},
		{&d.defaultGrants, defaultGrantsSQL, []any{root.CloneSchema, postgres.Ident(root.Schema)}},
		{&d.publish, publishSQL(serverVersion), []any{oids}},
	}
	err = catalog.Qualified(ctx, tx, func() error {
		for _, query := range queries {
			*query.into, err = postgres.Texts(ctx, tx, query.sql, query.args...)
			if err != nil {
				return err
			}
		}
		d.identities, err = postgres.Rows[identity](ctx, tx, identitiesSQL, oids, dropped)
		return err
	})
	return d, err
}

// readGrantsAndValues returns the statements that give the shadow and its identity sequences the owners and
// privileges of the old ones, and each sequence its value. It must be called after the move.
func readGrantsAndValues(ctx context.Context, tx postgres.Querier, tree catalog.Tree, dropped []string, identities []identity) (statements []string, err error) {
	for _, r := range tree {
		grants, err := postgres.Texts(ctx, tx, privilegesSQL, r.OID, r.Live(), dropped)
		if err != nil {
			return nil, err
		}
		statements = append(statements, grants...)
	}
	for _, identity := range identities {
		oid := identity.Sequence
		var name string
		if err := tx.QueryRow(ctx, "SELECT pg_catalog.pg_get_serial_sequence($1, $2)", identity.Table, identity.Column).Scan(&name); err != nil {
			return nil, err
		}
		grants, err := postgres.Texts(ctx, tx, privilegesSQL, oid, name, dropped)
		if err != nil {
			return nil, err
		}
		const setValueSQL = "SELECT format('SELECT setval(%L, last_value, is_called) FROM %s', $2::text, $1::oid::regclass)"
		setValue, err := postgres.Texts(ctx, tx, setValueSQL, oid, name)
		if err != nil {
			return nil, err
		}
		statements = append(statements, grants...)
		statements = append(statements, setValue...)
	}
	return statements, nil
}
