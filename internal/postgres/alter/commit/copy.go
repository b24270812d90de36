package commit

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/syntax"
)

// copyRows runs a COPY with the rows that follow it in the script. An error names a row by its line,
// and lacks the server's detail, which would show it.
func copyRows(ctx context.Context, a *session.Attempt, st syntax.Statement) error {
	err := a.Copy(ctx, st.InTransaction(), st.Rows.Text)
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	if !refused {
		return err
	}
	refusal.Detail = ""
	// The server names no line for a foreign key, which it checks at the end. In another language none is found.
	_, place, _ := strings.Cut(refusal.Where, "COPY "+st.Node.GetCopyStmt().Relation.Relname+", line ")
	var line int
	if n, _ := fmt.Sscanf(place, "%d", &line); n == 0 {
		return postgres.Explained(refusal)
	}
	return fmt.Errorf("the row on line %d: %w", st.Rows.Line+line-1, postgres.Explained(refusal))
}
