package source

import (
	"context"
	"errors"
	"strings"

	"instep/internal/check"
	"instep/internal/postgres"
)

// Under the name *, Postgres counts any reader of its WAL as a synchronous standby. Commits would
// then wait for a copy's checkpoints, or pass for replicated though no standby has them.
const (
	anyStandbyProblem = "synchronous_standby_names has *, so Postgres would take instep for a standby, and have commits wait for it"
	anyStandbyAdvice  = "list the application_name of each real standby in place of the *, and reload the server"
)

var errAnyStandby = errors.New(anyStandbyProblem + "\n  " + anyStandbyAdvice)

// takesAnyStandby reports whether a value of synchronous_standby_names matches every name.
func takesAnyStandby(names string) bool { return strings.Contains(names, "*") }

func standbyFinding(ctx context.Context, q postgres.Querier) (check.Finding, error) {
	var names string
	err := q.QueryRow(ctx, "SELECT current_setting('synchronous_standby_names')").Scan(&names)
	f := check.Finding{Name: "instep is not taken for a standby", Problem: anyStandbyProblem, Advice: anyStandbyAdvice}
	return unless(!takesAnyStandby(names), f), err
}
