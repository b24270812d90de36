package source

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"instep/internal/check"
	"instep/internal/postgres"
	"instep/internal/postgres/announce"
)

// Check reports on the settings, the privileges and the tables.
func (s *Source) Check(ctx context.Context) ([]check.Finding, error) {
	oids, tables, err := s.catalog.findings(ctx)
	if err != nil {
		return nil, err
	}
	r, err := readReadiness(ctx, s.pool, oids, s.slot.name)
	if err != nil {
		return nil, err
	}
	in, err := readInstallation(ctx, s.pool)
	if err != nil {
		return nil, err
	}
	standby, err := standbyFinding(ctx, s.pool)
	if err != nil {
		return nil, err
	}
	failover, err := s.slot.failoverFindings(ctx)
	if err != nil {
		return nil, err
	}
	publications, err := s.publications.findings(ctx)
	if err != nil {
		return nil, err
	}
	return slices.Concat(
		r.serverFindings(s.version), []check.Finding{standby}, failover, r.roleFindings(),
		r.setupFindings(in, s.publications.own), publications, tables,
	), nil
}

//go:embed sql/readiness.sql
var readinessSQL string

// readiness is what the server's settings and the role's privileges allow.
type readiness struct {
	walLevel, maxSlotWAL   string
	hasSlot                bool
	freeSlots, freeSenders int

	role                                       string
	superuser, replicates, mayCreate, readsAll bool
	// Of the wanted tables: those that the role may not read, does not own, and sees through row-level security.
	unreadable, notOwned, withPolicy []string
}

func readReadiness(ctx context.Context, q postgres.Querier, tables []uint32, slot string) (r readiness, err error) {
	err = q.QueryRow(ctx, readinessSQL, tables, slot).Scan(
		&r.role, &r.superuser, &r.replicates, &r.walLevel, &r.maxSlotWAL, &r.hasSlot, &r.freeSlots, &r.freeSenders,
		&r.mayCreate, &r.readsAll, &r.unreadable, &r.notOwned, &r.withPolicy)
	return r, err
}

func (r readiness) serverFindings(version int) []check.Finding {
	return []check.Finding{
		unless(outdated(version) == "", check.Finding{
			Name: "the server's version", Problem: outdated(version), Advice: "update the server",
		}),
		unless(r.walLevel == "logical", check.Finding{
			Name: "wal_level is logical", Problem: "it is " + r.walLevel,
			SQL: "ALTER SYSTEM SET wal_level = logical;", Advice: "then restart the server; on RDS, set rds.logical_replication to 1",
		}),
		unless(r.hasSlot || r.freeSlots > 0, check.Finding{
			Name: "a replication slot is free", Problem: "all are in use", Advice: "drop one, or raise max_replication_slots and restart",
		}),
		unless(r.freeSenders > 0, check.Finding{
			Name: "a WAL sender is free", Problem: "all are in use", Advice: "raise max_wal_senders and restart",
		}),
		unless(r.maxSlotWAL != "-1", check.Finding{
			Name: "max_slot_wal_keep_size has a limit", Optional: true,
			Problem: "max_slot_wal_keep_size is unlimited, so a copy that stops can fill the source's disk",
			Advice:  "set it to what the disk can spare; a copy that falls further behind is loaded again",
		}),
	}
}

func (r readiness) roleFindings() []check.Finding {
	role := postgres.Ident(r.role)
	unreadable := some(r.role+" may not read ", r.unreadable)
	return []check.Finding{
		unless(r.replicates, check.Finding{
			Name: "the role may replicate", Problem: r.role + " lacks REPLICATION", SQL: "ALTER ROLE " + role + " REPLICATION;",
		}),
		unless(unreadable == "" && (r.readsAll || len(r.notOwned) == 0), check.Finding{
			Name: "the role may read the tables", Optional: unreadable == "",
			Problem: cmp.Or(unreadable, r.role+" may not be able to read tables that others create later"),
			SQL:     "GRANT pg_read_all_data TO " + role + ";",
		}),
		unless(len(r.withPolicy) == 0, check.Finding{
			Name: "no policy hides rows", Problem: some("row-level security applies to ", r.withPolicy),
			SQL: "ALTER ROLE " + role + " BYPASSRLS;",
		}),
	}
}

func (r readiness) setupFindings(in announce.Installation, ownPublication bool) []check.Finding {
	canPublish := !ownPublication || r.mayCreate && len(r.notOwned) == 0
	findings := []check.Finding{r.triggerFinding(in, canPublish)}
	if in.Whole && !in.HasSwap && !in.Owned {
		findings = append(findings, check.Finding{
			Name: "apply can announce a rebuild", Optional: true,
			Problem: "the set-up is older than that, so a rebuilt table is loaded again",
			SQL:     "BEGIN;\n" + announce.AddSwapSQL() + "COMMIT;",
		})
	}
	return findings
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

func (r readiness) triggerFinding(in announce.Installation, canPublish bool) check.Finding {
	role := postgres.Ident(r.role)
	f := check.Finding{Name: "event triggers announce schema changes", Optional: canPublish || in.Usable}
	grants := "GRANT USAGE ON SCHEMA instep_stream TO " + role + ";\nGRANT SELECT ON instep_stream.secret TO " + role +
		";\nGRANT EXECUTE ON FUNCTION instep_stream.publish TO " + role + ";"
	switch {
	case !in.Whole && r.superuser:
		return check.Finding{Name: "run can install its event triggers"}
	case !in.Whole:
		f.Problem = "they are not installed"
		f.SQL = "BEGIN;\n" + announce.SetupSQL() + grants + "\nCOMMIT;"
	case !in.Usable:
		f.Problem = "the role may not use them"
		f.SQL = grants
	case !in.Enabled:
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
