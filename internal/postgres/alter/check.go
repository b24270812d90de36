package alter

import (
	"context"

	"github.com/jackc/pgx/v5"

	"instep/internal/check"
	"instep/internal/postgres"
)

// Check implements migrate.Database.
func (s *Server) Check(ctx context.Context) ([]check.Finding, error) {
	var role string
	var mayCreate, mayJournal bool
	err := s.pool.QueryRow(ctx, `SELECT current_user, has_database_privilege(current_database(), 'CREATE'),
		coalesce(has_schema_privilege(to_regnamespace($1), 'CREATE'), true)`, postgres.JournalSchema).Scan(&role, &mayCreate, &mayJournal)
	findings := []check.Finding{{Name: "the role may create schemas"}, {Name: "the role may write the journal"}}
	if !mayCreate {
		findings[0].Problem, findings[0].SQL = "the journal, rehearsals and shadows need that", "GRANT CREATE ON DATABASE "+postgres.Ident(s.database)+" TO "+postgres.Ident(role)+";"
	}
	if !mayJournal {
		findings[1].Problem = "another role made it"
		findings[1].SQL = "GRANT ALL ON SCHEMA instep TO " + postgres.Ident(role) + "; GRANT ALL ON instep.apply_progress TO " + postgres.Ident(role) + ";"
	}
	if err != nil {
		return nil, err
	}
	left, err := s.leftovers(ctx)
	return append(findings, check.Leftovers(left)...), err
}

// leftovers finds what other tools seem to have left, and indexes whose concurrent build has failed.
func (s *Server) leftovers(ctx context.Context) ([]check.Leftover, error) {
	rows, _ := s.pool.Query(ctx, `SELECT object, tool FROM (
		  SELECT format('trigger %I on %s', tgname, tgrelid::regclass) AS object, 1 AS place, CASE
		    WHEN tgname IN ('repack_trigger', 'z_repack_trigger') THEN 'pg_repack'
		    WHEN tgname = 'primary_to_audit_table_trigger' THEN 'pg-osc' WHEN starts_with(tgname, '_pgroll_') THEN 'pgroll' END AS tool
		  FROM pg_trigger WHERE NOT tgisinternal
		  UNION ALL SELECT 'table ' || c.oid::regclass, 2, CASE
		    WHEN nspname = 'repack' AND relname ~ '^(log|table)_\d+$' THEN 'pg_repack' WHEN starts_with(relname, 'pgosc_') THEN 'pg-osc' END
		  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p')
		  UNION ALL SELECT 'invalid index ' || indexrelid::regclass, 3, 'a concurrent build' FROM pg_index JOIN pg_class c ON c.oid = indexrelid
		  WHERE NOT indisvalid AND relkind = 'i' AND strpos(indexrelid::regclass::text, 'instep') = 0
		) found WHERE tool IS NOT NULL ORDER BY place, object`) // CollectRows has the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[check.Leftover])
}
