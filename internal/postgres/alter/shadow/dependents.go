package shadow

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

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
	//go:embed sql/references.sql
	referencesSQL string
	//go:embed sql/routines.sql
	routinesSQL string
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
	references    []reference
	routines      []routine
}

// reference is a rule or a policy that names a table. It is a row of references.sql.
type reference struct{ Remake, Relation string }

// routine is a function whose signature has a table's row type, and so must be made again. It is a row of routines.sql.
type routine struct {
	OID             uint32
	Signature, Make string
}

// readUsers finds the rules, policies and functions that name some relations.
func (d *dependents) readUsers(ctx context.Context, tx postgres.Querier, oids []uint32) (err error) {
	d.references, err = postgres.Rows[reference](ctx, tx, referencesSQL, oids)
	if err != nil {
		return err
	}
	d.routines, err = postgres.Rows[routine](ctx, tx, routinesSQL, oids)
	return err
}

func (d *dependents) routineOIDs() (oids []uint32) {
	for _, r := range d.routines {
		oids = append(oids, r.OID)
	}
	return oids
}

// remakeRoutinesSQL checks no body. The plain migration does not, and may leave one that no longer runs.
func (d *dependents) remakeRoutinesSQL() (statements []string) {
	if len(d.routines) == 0 {
		return nil
	}
	for _, r := range d.routines {
		statements = append(statements, r.Make)
	}
	return []string{postgres.WithoutCheckOfBodies(strings.Join(statements, "; "))}
}

// lockSQL returns the statements that lock what the swap alters beside the tables and their neighbours.
// Those of views come first, as their readers take them.
func lockSQL(ctx context.Context, tx postgres.Querier, tables []uint32, views catalog.Tree) (locks []string, err error) {
	oids := slices.Concat(tables, views.OIDs())
	var d dependents
	err = catalog.Qualified(ctx, tx, func() error {
		if err := d.readUsers(ctx, tx, oids); err != nil {
			return err
		}
		locks, err = postgres.Texts(ctx, tx, lockViewsSQL, oids, d.routineOIDs())
		if err != nil {
			return err
		}
		var others []string
		for _, r := range d.references {
			others = append(others, r.Relation)
		}
		for _, view := range slices.Backward(views) {
			others = append(others, view.Live())
		}
		const lockOthersSQL = `SELECT format('ALTER TABLE %s OWNER TO %s', name, relowner::regrole)
			FROM unnest($1::text[]) name JOIN pg_class ON oid = name::regclass WHERE oid <> ALL ($2)`
		more, err := postgres.Texts(ctx, tx, lockOthersSQL, others, tables)
		locks = append(locks, more...)
		return err
	})
	return locks, err
}

// identity is an identity column. Its sequence goes with the old table.
type identity struct {
	Sequence      uint32
	Table, Column string
}

// readDependents must be called before the move, with the table locked. The tree includes its materialized views.
func readDependents(ctx context.Context, tx postgres.Querier, tree catalog.Tree, dropped []string, serverVersion int) (d dependents, err error) {
	oids, root := tree.OIDs(), tree.Root()
	queries := []struct {
		into *[]string
		sql  string
		args []any
	}{
		{&d.releaseSequences, releaseSequencesSQL, []any{oids, dropped}},
		{&d.ownSequences, ownSequencesSQL, []any{oids, dropped}},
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
		if err := d.readUsers(ctx, tx, oids); err != nil {
			return err
		}
		d.replaceViews, err = postgres.Texts(ctx, tx, replaceViewsSQL, oids, d.routineOIDs())
		if err != nil {
			return err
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
