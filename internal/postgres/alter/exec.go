package alter

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/postgres/alter/chunked"
	"instep/internal/postgres/alter/parse"
)

// HasSubscribers reports whether anything but instep's own copies follows the database, so that all DDL needs an apply.
func (s *Server) HasSubscribers(ctx context.Context, opts migrate.Options) (bool, error) {
	if err := s.discover(ctx, opts); err != nil {
		return false, err
	}
	return !s.topology.Alone(), nil
}

// Orphan is a run that exec has begun, and on which no process works.
type Orphan struct {
	Run *migrate.Run
	// Committed says that its transaction has taken effect, so that the framework will not send it again.
	Committed bool
}

// Orphans returns those in the journal.
func (s *Server) Orphans(ctx context.Context) (orphans []Orphan, err error) {
	runs, err := s.journal.Unfinished(ctx)
	if err != nil {
		return nil, err
	}
	for _, run := range runs {
		if run.Alive || !strings.HasSuffix(run.ID, parse.RecordedSuffix) {
			continue
		}
		committed, err := hasCommitted(run)
		if err != nil {
			return nil, fmt.Errorf("the journal's entry for %s is damaged: %w", run.Subject(), err)
		}
		orphans = append(orphans, Orphan{Run: run, Committed: committed})
	}
	return orphans, nil
}

func hasCommitted(run *migrate.Run) (bool, error) {
	if run.Position.Done == run.Statements {
		return true, nil
	}
	if chunked.Begun(run) != nil {
		return false, nil
	}
	state, err := decodeInFlight(run.Position.InFlight)
	if err != nil || state == nil {
		return false, err
	}
	return state.hasCommitted() || state.Fanout != nil && state.Fanout.Committed, nil
}

// Superseded reports whether a script is another than the orphan's, and needs one of its tables.
func (o Orphan) Superseded(script migrate.Script) bool {
	statements := script.Statements()
	sharesTable := slices.ContainsFunc(statements, func(st migrate.Statement) bool { return slices.Contains(o.Run.Tables, st.Table) })
	return sharesTable && !o.RunsScript(script) && chunked.Begun(o.Run) == nil
}

// RunsScript reports whether an apply of a script would resume the orphan.
func (o Orphan) RunsScript(script migrate.Script) bool {
	statements := script.Statements()
	return o.Run.ID == statements[len(statements)-1].Digest
}
