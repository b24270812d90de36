package sink

import (
	"context"
	_ "embed"
	"fmt"

	"instep/internal/check"
	"instep/internal/postgres"
)

//go:embed sql/privileges.sql
var privilegesSQL string

// Check reports whether the server and the role can hold the copy. Its remedies are advice, since
// the SQL of a pipeline's findings is run on the source.
func (s *Sink) Check(ctx context.Context) ([]check.Finding, error) {
	var role, database, encoding string
	var installed, create, temporary, public bool
	err := s.pool.QueryRow(ctx, privilegesSQL, s.names.schema).Scan(&role, &database, &encoding, &installed, &create, &temporary, &public)
	if err != nil {
		return nil, err
	}
	// Hosted services allow this without a privilege that can be asked about.
	replica := run(ctx, s.pool, "SET LOCAL session_replication_role = replica", "SELECT") == nil
	findings := []check.Finding{{Name: fmt.Sprintf("%s, version %d.%d", s.address, s.version/10000, s.version%10000)}}
	needs := func(privilege string, granted, optional bool, without string) {
		f := check.Finding{Name: privilege, Optional: optional}
		if !granted {
			f.Problem = role + " lacks this in the copy, " + without
			f.Advice = "there, run: GRANT " + privilege + " TO " + postgres.Ident(role)
		}
		findings = append(findings, f)
	}
	needs("CREATE ON DATABASE "+postgres.Ident(database), create, installed, "and so cannot make schemas")
	needs("TEMPORARY ON DATABASE "+postgres.Ident(database), temporary, false, "and so cannot stage changes")
	needs("USAGE, CREATE ON SCHEMA public", public, false, "and so cannot make the tables that belong there")
	needs("SET ON PARAMETER session_replication_role", replica, true, "so any triggers and foreign keys that you add there act on its writes")
	text := check.Finding{Name: "the encoding is UTF8", Optional: true}
	if encoding != "UTF8" {
		text.Problem = "it is " + encoding + ", so a table with other characters would fail"
		text.Advice = "create the copy's database with ENCODING 'UTF8'"
	}
	if installed {
		_, err = s.state.exists(ctx, s.pool)
	}
	return append(findings, text), err
}
