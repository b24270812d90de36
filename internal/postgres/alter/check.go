package alter

import (
	"context"
	_ "embed"

	"instep/internal/check"
	"instep/internal/postgres"
)

//go:embed sql/leftovers.sql
var leftoversSQL string

// Check implements migrate.Database.
func (s *Server) Check(ctx context.Context) ([]check.Finding, error) {
	pool := s.sessions.Pool
	var role string
	var mayCreate, mayJournal bool
	err := pool.QueryRow(ctx, `SELECT current_user, has_database_privilege(current_database(), 'CREATE'),
		coalesce(has_schema_privilege(to_regnamespace($1), 'CREATE'), true)`, postgres.JournalSchema).Scan(&role, &mayCreate, &mayJournal)
	if err != nil {
		return nil, err
	}
	toRole := " TO " + postgres.Ident(role) + ";"
	create := check.Finding{Name: "the role may create schemas"}
	if !mayCreate {
		create.Problem = "the journal, rehearsals and shadows need that"
		create.SQL = "GRANT CREATE ON DATABASE " + postgres.Ident(s.Schema()) + toRole
	}
	journal := check.Finding{Name: "the role may write the journal"}
	if !mayJournal {
		journal.Problem = "another role made it"
		journal.SQL = "GRANT ALL ON SCHEMA instep" + toRole + " GRANT ALL ON instep.apply_progress" + toRole
	}
	leftovers, err := postgres.Rows[check.Leftover](ctx, pool, leftoversSQL)
	return append([]check.Finding{create, journal}, check.Leftovers(leftovers)...), err
}
