package alter

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/postgres"
)

// Each transaction of a script has a session of its own, which is given the script's earlier SETs. A
// setting that a DO block or a function makes would be lost, and later statements would silently mean something else.

// meaningful are the settings that decide what a statement means, and whom it runs as.
var meaningful = []string{"search_path", "role", "TimeZone", "DateStyle", "IntervalStyle", "default_tablespace", "session_replication_role"}

func readMeaningful(ctx context.Context, q postgres.Querier) ([]string, error) {
	return postgres.Texts(ctx, q, "SELECT pg_catalog.current_setting(name) FROM pg_catalog.unnest($1::text[]) name", meaningful)
}

// continuesAfter reports whether a transaction's file has more to run.
func (sc *script) continuesAfter(t transaction) bool { return !sc.statements[t.to-1].EndsSource }

// keepingSettings runs a statement that hides code, and fails if that changes one of those settings.
func keepingSettings(ctx context.Context, a *attempt, p part, run func() error) error {
	before, err := readMeaningful(ctx, a)
	if err != nil {
		return err
	}
	if err := run(); err != nil {
		return err
	}
	after, err := readMeaningful(ctx, a)
	if err != nil || slices.Equal(before, after) {
		return err
	}
	changed := 0
	for before[changed] == after[changed] {
		changed++
	}
	return fmt.Errorf("the statement at %s changes the setting %s in code, which would not last to the script's next transaction\n"+
		"  write it as a SET statement, or have the code put it back", p.origin, meaningful[changed])
}
