package alter

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/postgres"
	"instep/internal/postgres/subscribers"
)

// viewsSQL selects the views over the tables $1, the outermost first, as v.
const viewsSQL = `
	WITH RECURSIVE over (oid, depth) AS (
	  SELECT unnest($1::oid[]), 0
	  UNION SELECT r.ev_class, depth + 1 FROM over JOIN pg_catalog.pg_depend d ON d.refclassid = 'pg_catalog.pg_class'::regclass AND d.refobjid = over.oid
	  JOIN pg_catalog.pg_rewrite r ON d.classid = 'pg_catalog.pg_rewrite'::regclass AND r.oid = d.objid WHERE r.ev_class <> over.oid AND depth < 50)
	SELECT %s FROM (SELECT oid, min(depth) AS nearest, max(depth) AS depth FROM over GROUP BY oid) over JOIN pg_catalog.pg_class v USING (oid)
	WHERE v.relkind = 'v' AND %s ORDER BY depth DESC, oid`

// exchange puts the shadow in the table's place, between the transaction's other statements. The table must be locked.
func (h *shadow) exchange(ctx context.Context, a *attempt) error {
	if err := h.drain(ctx, a); err != nil {
		return err
	}
	a.record(h.untruncated(), "SET LOCAL row_security = off")
	a.record(h.replaying()...)
	for _, twin := range h.twins() {
		if len(h.script.node.In) > 0 {
			if err := a.run(ctx, subscribers.CheckEnlisted(twin)); err != nil {
				return err
			}
		}
	}
	return h.script.runParts(ctx, a, h.transaction, h.state, func() error { return h.replace(ctx, a) })
}

// untruncated stands in for the fingerprint in a swap that runs later, without instep.
func (h *shadow) untruncated() string {
	var checks strings.Builder
	for _, r := range h.Tree {
		fmt.Fprintf(&checks, "ASSERT (SELECT relfilenode = %d FROM pg_catalog.pg_class WHERE oid = %d), %s; ", r.File, r.OID,
			postgres.EscapedLiteral(r.String()+" was truncated or rewritten just before instep's swap"))
	}
	return "DO " + postgres.EscapedLiteral("BEGIN "+checks.String()+"END")
}

// lock takes the views before the tables, as their readers do.
func (h *shadow) lock(ctx context.Context, a *attempt) error {
	others, err := neighbours(ctx, a, h.Tree)
	if err != nil {
		return err
	}
	// Only a role that may write a table can lock it ahead of the statement that needs it.
	tables, err := postgres.Texts(ctx, a, "SELECT oid::regclass::text FROM unnest($1::oid[]) oid WHERE has_table_privilege(oid, 'UPDATE')", others)
	if err != nil {
		return err
	}
	tables = append([]string{h.table()}, tables...)
	if err := a.reserve(ctx, append(slices.Clone(tables), h.shadow(), h.log())...); err != nil {
		return err
	}
	// That lock keeps DDL off the table, but for a TRUNCATE that is waiting already.
	if now, err := fingerprint(ctx, a, h.Tree[0].OID); err != nil {
		return err
	} else if now != h.Fingerprint {
		return fmt.Errorf("%s was altered, truncated or rewritten while its shadow was being filled", h.Tree[0])
	}
	if err := h.checkCaptured(ctx, a); err != nil {
		return err
	}
	locks, err := postgres.Texts(ctx, a, fmt.Sprintf(viewsSQL, "format('ALTER VIEW %s OWNER TO %s', v.oid::regclass, v.relowner::regrole)", "nearest = 1"), oidsOf(h.Tree))
	if err != nil {
		return err
	}
	for _, table := range tables {
		locks = append(locks, "LOCK TABLE "+table+" IN ACCESS EXCLUSIVE MODE")
	}
	return a.run(ctx, locks...)
}

// replace moves the table out and the shadow in, and points at the shadow what pointed at the table.
func (h *shadow) replace(ctx context.Context, a *attempt) error {
	oids := oidsOf(h.Tree)
	var release, repoint, publish, defaults []string
	announced, err := h.announce(ctx, a)
	read := func(sql string, args ...any) (statements []string) {
		if err == nil {
			statements, err = postgres.Texts(ctx, a, sql, args...)
		}
		return statements
	}
	const sequences = `FROM pg_depend d JOIN pg_class s ON s.oid = d.objid AND s.relkind = 'S' JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
		WHERE d.classid = 'pg_class'::regclass AND d.refclassid = d.classid AND d.refobjid = ANY ($1) AND a.attname <> ALL ($2::text[])`
	var identities []string
	if err := qualified(ctx, a, func() error {
		release = read("SELECT format('ALTER SEQUENCE %s OWNED BY NONE', s.oid::regclass) "+sequences+" AND d.deptype = 'a'", oids, h.Gone)
		repoint = slices.Concat(
			read("SELECT format('ALTER SEQUENCE %s OWNED BY %s.%I', s.oid::regclass, d.refobjid::regclass, a.attname) "+sequences+" AND d.deptype = 'a'", oids, h.Gone),
			read(fmt.Sprintf(viewsSQL, "format('CREATE OR REPLACE VIEW %s%s AS %s', v.oid::regclass, ' WITH (' || array_to_string(v.reloptions, ', ') || ')', pg_get_viewdef(v.oid))", "nearest = 1"), oids))
		// A sequence that the statement adds was made outside the table's schema, and has missed its default privileges.
		defaults = read(`SELECT format('GRANT %s ON SEQUENCE %s.%I TO %s%s', privilege_type, p.defaclnamespace::regnamespace, s.relname,
			  CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
			FROM pg_class s JOIN pg_default_acl p ON p.defaclobjtype = 'S' AND p.defaclnamespace = $2::text::regnamespace AND pg_get_userbyid(p.defaclrole) = current_user, aclexplode(p.defaclacl)
			WHERE s.relkind = 'S' AND s.relnamespace = $1::text::regnamespace AND NOT EXISTS (SELECT FROM pg_class WHERE relname = s.relname AND relnamespace = p.defaclnamespace)`,
			h.Tree[0].CloneSchema, postgres.Ident(h.Tree[0].Schema))
		identities = read("SELECT s.oid || ' ' || s.oid::regclass::text "+sequences+" AND d.deptype = 'i'", oids, h.Gone)
		// The announcement sees to a copy's publication that this role may not alter.
		publish = read(`SELECT concat(format('ALTER PUBLICATION %I ADD TABLE ONLY %s', p.pubname, r.prrelid::regclass), `+h.script.publicationDetails()+`)
			FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE r.prrelid = ANY ($1) AND pg_has_role(p.pubowner, 'usage') ORDER BY r.oid`, oids)
		return err
	}); err != nil {
		return err
	}
	moves := slices.Concat(announced.before, h.Unlink, release, []string{"DROP TRIGGER " + captureTrigger + " ON " + h.table(), "DROP INDEX IF EXISTS " + h.Schemas[0] + ".instep_by_old_key"})
	var retired []string
	for _, r := range h.Tree {
		if old := r.CloneSchema + "_old"; !slices.Contains(retired, old) {
			retired, moves = append(retired, old), append(moves, "CREATE SCHEMA "+old)
		}
		moves = append(moves, "ALTER TABLE "+r.live()+" SET SCHEMA "+r.CloneSchema+"_old", r.unsecure(), "ALTER TABLE "+r.clone()+" REPLICA IDENTITY DEFAULT",
			"DROP INDEX IF EXISTS "+r.CloneSchema+"."+r.identityIndex(), "ALTER TABLE "+r.clone()+" SET SCHEMA "+postgres.Ident(r.Schema))
	}
	if err := a.run(ctx, strings.Join(moves, "; ")); err != nil {
		return err
	}
	var inherit []string
	for _, r := range h.Tree {
		inherit = append(inherit, read(privilegesSQL, r.OID, r.live(), h.Gone)...)
	}
	for _, identity := range identities {
		oid, name, _ := strings.Cut(identity, " ")
		inherit = slices.Concat(inherit, read(privilegesSQL, oid, name, h.Gone),
			read("SELECT format('SELECT setval(%L, last_value, is_called) FROM %s', $2::text, $1::text::oid::regclass)", oid, name))
	}
	if err != nil {
		return postgres.Explained(err)
	}
	// Without CASCADE, the drop proves that nothing still points at the old table.
	old := h.Tree[0].CloneSchema + "_old." + postgres.Ident(h.Tree[0].Name)
	retire := "DROP TABLE " + old + "; DROP SCHEMA " + strings.Join(retired, ", ")
	if h.job.Options.KeepOld {
		retire = strings.Join(slices.Concat([]string{"SAVEPOINT keep; DROP TABLE " + old + "; ROLLBACK TO keep"},
			read(`SELECT format('ALTER PUBLICATION %I DROP TABLE ONLY %s', p.pubname, r.prrelid::regclass) FROM pg_catalog.pg_publication_rel r JOIN pg_catalog.pg_publication p ON p.oid = r.prpubid
				WHERE r.prrelid = ANY ($1) AND pg_has_role(p.pubowner, 'usage')
				UNION ALL SELECT format('DROP STATISTICS %s.%I', stxnamespace::regnamespace, stxname) FROM pg_catalog.pg_statistic_ext WHERE stxrelid = ANY ($1)`, oids),
			read(secureKeptSQL, oids)), "; ")
		h.job.Tell("the old table will be kept as " + old)
	}
	if err != nil {
		return postgres.Explained(err)
	}
	return a.run(ctx, strings.Join(slices.Concat(inherit, repoint, []string{retire}, h.Late, publish, announced.after, defaults,
		[]string{"DROP TABLE " + h.log(), "DROP FUNCTION " + h.function(), "DROP SCHEMA " + strings.Join(h.Schemas, ", ")}), "; "))
}

// publicationDetails is the column list and the row filter of a row r of pg_publication_rel.
func (s *Server) publicationDetails() string {
	if s.version < 150000 {
		return "''"
	}
	return `(SELECT ' (' || string_agg(quote_ident(attname), ', ' ORDER BY attnum) || ')' FROM pg_attribute WHERE attrelid = r.prrelid AND attnum = ANY (r.prattrs)),
		' WHERE (' || pg_get_expr(r.prqual, r.prrelid) || ')'`
}
