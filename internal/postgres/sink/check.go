package sink

import (
	"context"
	"fmt"

	"instep/internal/check"
	"instep/internal/postgres"
)

// Check reports whether the server and the role can hold the copy. Its remedies are advice, since
// the SQL of a pipeline's findings is run on the source.
func (s *Sink) Check(ctx context.Context) ([]check.Finding, error) {
	var role, database, encoding string
	var installed, create, temporary, public, replica bool
	err := s.pool.QueryRow(ctx, `SELECT current_user, current_database(), current_setting('server_encoding'),
		EXISTS (SELECT FROM pg_namespace WHERE nspname = $1 AND has_schema_privilege(oid, 'CREATE')),
		has_database_privilege(current_database(), 'CREATE'), has_database_privilege(current_database(), 'TEMPORARY'),
		NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'public' AND NOT (has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')))`,
		s.schema).Scan(&role, &database, &encoding, &installed, &create, &temporary, &public)
	if err != nil {
		return nil, err
	}
	// Hosted services allow this without a privilege that can be asked about.
	replica = run(ctx, s.pool, "SET LOCAL session_replication_role = replica", "SELECT") == nil
	findings := []check.Finding{{Name: fmt.Sprintf("%s, version %d.%d", s.Address, s.version/10000, s.version%10000)}}
	needs := func(privilege string, granted, optional bool, without string) {
		f := check.Finding{Name: privilege, Optional: optional}
		if !granted {
			f.Problem, f.Advice = role+" lacks this in the copy, "+without, "there, run: GRANT "+privilege+" TO "+postgres.Ident(role)
		}
		findings = append(findings, f)
	}
	needs("CREATE ON DATABASE "+postgres.Ident(database), create, installed, "and so cannot make schemas")
	needs("TEMPORARY ON DATABASE "+postgres.Ident(database), temporary, false, "and so cannot stage changes")
	needs("USAGE, CREATE ON SCHEMA public", public, false, "and so cannot make the tables that belong there")
	needs("SET ON PARAMETER session_replication_role", replica, true, "so any triggers and foreign keys that you add there act on its writes")
	text := check.Finding{Name: "the encoding is UTF8", Optional: true}
	if encoding != "UTF8" {
		text.Problem, text.Advice = "it is "+encoding+", so a table with other characters would fail", "create the copy's database with ENCODING 'UTF8'"
	}
	if installed {
		_, err = s.exists(ctx, s.pool)
	}
	return append(findings, text), err
}
