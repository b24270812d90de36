package source

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"instep/internal/check"
	"instep/internal/postgres"
)

// Check reports on the settings, the privileges and the tables.
func (s *Source) Check(ctx context.Context) ([]check.Finding, error) {
	c, err := s.survey(ctx)
	if err != nil {
		return nil, err
	}
	var oids []uint32
	var tables []check.Finding
	for _, d := range c.tables {
		if !d.published() && !s.ownPublication() {
			continue
		}
		oids = append(oids, d.OID)
		if problem, advice, _ := strings.Cut(s.problem(d), "; "); problem != "" {
			tables = append(tables, check.Finding{Name: "table " + d.name().String(), Problem: problem, Advice: advice})
		}
	}
	var role, level, keep string
	var super, replicates, hasSlot, mayCreate, readsAll bool
	var freeSlots, freeSenders int
	var unreadable, foreign, guarded []string
	err = s.pool.QueryRow(ctx, `
		SELECT rolname, rolsuper, rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'member')),
		  current_setting('wal_level'), current_setting('max_slot_wal_keep_size'), EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $2),
		  current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),
		  current_setting('max_wal_senders')::int - (SELECT count(*) FROM pg_stat_replication WHERE pid NOT IN (SELECT active_pid FROM pg_replication_slots WHERE slot_name = $2 AND active)),
		  has_database_privilege(current_database(), 'CREATE'), pg_has_role('pg_read_all_data', 'usage'),
		  ARRAY(SELECT oid::regclass::text FROM pg_class WHERE oid = ANY ($1) AND NOT (has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')) ORDER BY 1),
		  ARRAY(SELECT oid::regclass::text FROM pg_class WHERE oid = ANY ($1) AND NOT pg_has_role(relowner, 'usage') ORDER BY 1),
		  ARRAY(SELECT oid::regclass::text FROM pg_class WHERE oid = ANY ($1) AND row_security_active(oid) ORDER BY 1)
		FROM pg_roles WHERE rolname = current_user`, oids, s.name,
	).Scan(&role, &super, &replicates, &level, &keep, &hasSlot, &freeSlots, &freeSenders, &mayCreate, &readsAll, &unreadable, &foreign, &guarded)
	if err != nil {
		return nil, err
	}
	in, err := s.installation(ctx, s.pool)
	if err != nil {
		return nil, err
	}
	standby, err := s.standbyFinding(ctx)
	if err != nil {
		return nil, err
	}
	quoted := postgres.Ident(role)
	findings := []check.Finding{
		unless(s.outdated() == "", check.Finding{Name: "the server's version", Problem: s.outdated(), Advice: "update the server"}),
		unless(level == "logical", check.Finding{Name: "wal_level is logical", Problem: "it is " + level,
			SQL: "ALTER SYSTEM SET wal_level = logical;", Advice: "then restart the server; on RDS, set rds.logical_replication to 1"}),
		unless(hasSlot || freeSlots > 0, check.Finding{Name: "a replication slot is free", Problem: "all are in use", Advice: "drop one, or raise max_replication_slots and restart"}),
		unless(freeSenders > 0, check.Finding{Name: "a WAL sender is free", Problem: "all are in use", Advice: "raise max_wal_senders and restart"}),
		unless(keep != "-1", check.Finding{Name: "max_slot_wal_keep_size has a limit", Optional: true, Problem: "max_slot_wal_keep_size is unlimited, so a copy that stops can fill the source's disk",
			Advice: "set it to what the disk can spare; a copy that falls further behind is loaded again"}),
		standby,
		unless(replicates, check.Finding{Name: "the role may replicate", Problem: role + " lacks REPLICATION", SQL: "ALTER ROLE " + quoted + " REPLICATION;"}),
		unless(len(unreadable) == 0 && (readsAll || len(foreign) == 0), check.Finding{Name: "the role may read the tables", Optional: len(unreadable) == 0,
			Problem: cmp.Or(some(role+" may not read ", unreadable), role+" may not be able to read tables that others create later"), SQL: "GRANT pg_read_all_data TO " + quoted + ";"}),
		unless(len(guarded) == 0, check.Finding{Name: "no policy hides rows", Problem: some("row-level security applies to ", guarded), SQL: "ALTER ROLE " + quoted + " BYPASSRLS;"}),
		triggerFinding(in, super, quoted, !s.ownPublication() || mayCreate && len(foreign) == 0),
	}
	if in.whole && !in.swaps && !in.owned {
		findings = append(findings, check.Finding{Name: "apply can announce a rebuild", Optional: true,
			Problem: "the set-up is older than that, so a rebuilt table is loaded again", SQL: "BEGIN;\n" + swapSQL() + "COMMIT;"})
	}
	for _, name := range s.Publications {
		found, err := s.publicationOIDs(ctx, []string{name})
		if err != nil {
			return nil, err
		}
		findings = append(findings, unless(len(found) > 0, check.Finding{Name: "publication " + name + " exists", Problem: "it does not", Advice: "create it, or take it out of publications"}))
	}
	return append(findings, tables...), nil
}

// unless returns the finding without its problem if all is well.
func unless(well bool, f check.Finding) check.Finding {
	if well {
		return check.Finding{Name: f.Name}
	}
	return f
}

// some ends a sentence with the first few names, or returns "" if there are none.
func some(start string, names []string) string {
	const most = 5
	switch {
	case len(names) == 0:
		return ""
	case len(names) > most:
		return fmt.Sprintf("%s%s and %d more", start, strings.Join(names[:most], ", "), len(names)-most)
	}
	return start + strings.Join(names, ", ")
}

func triggerFinding(in installation, super bool, role string, canPublish bool) check.Finding {
	f := check.Finding{Name: "event triggers announce schema changes", Optional: canPublish || in.usable}
	grants := "GRANT USAGE ON SCHEMA instep_stream TO " + role + ";\nGRANT SELECT ON instep_stream.secret TO " + role +
		";\nGRANT EXECUTE ON FUNCTION instep_stream.publish TO " + role + ";"
	switch {
	case !in.whole && super:
		return check.Finding{Name: "run can install its event triggers"}
	case !in.whole:
		f.Problem, f.SQL = "they are not installed", "BEGIN;\n"+setupSQL()+grants+"\nCOMMIT;"
	case !in.usable:
		f.Problem, f.SQL = "the role may not use them", grants
	case !in.watching:
		f.Problem = "they are not enabled"
		for _, name := range []string{"rewrite", "drop", "ddl"} {
			f.SQL += "ALTER EVENT TRIGGER instep_on_" + name + " ENABLE ALWAYS;\n"
		}
	default:
		return check.Finding{Name: f.Name}
	}
	if f.Optional {
		f.Problem += ", so most schema changes will reload their table, and one that loses its key refuses UPDATEs until run has noticed"
	} else {
		f.Problem += ", and without them the role cannot publish the tables"
	}
	return f
}
