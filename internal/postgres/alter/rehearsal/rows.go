package rehearsal

import (
	"context"
	_ "embed"
	"errors"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

//go:embed sql/row_obstacles.sql
var rowObstaclesSQL string

// RowObstacle says why an UPDATE or a DELETE of a live table does more than change each row by that
// row's own values, or returns "". On a subscriber no trigger counts, since none would see the source's change.
func (r *Rehearsal) RowObstacle(ctx context.Context, st syntax.Statement, live uint32, onSubscriber bool) (obstacle string, err error) {
	change, err := st.RowChange()
	if err != nil {
		return err.Error(), nil
	}
	if syntax.MentionsCall(st.Shown, "current_setting") {
		return "it reads a setting", nil
	}
	if calls, err := r.Calls(ctx, st.Node); err != nil || calls.UsesRows != "" {
		return calls.UsesRows, err
	}
	if err := r.Clones.Complete(ctx, live); err != nil {
		return "", err
	}
	if r.Clones.Whole(live).Root().OID != live {
		return "it changes one partition", nil
	}
	err = InSavepoint(ctx, r.Conn, func() error {
		obstacle, err = r.rowObstacle(ctx, st, change, live, onSubscriber)
		if err != nil {
			return err
		}
		return errDiscarded
	})
	switch {
	case errors.Is(err, errDiscarded):
		return obstacle, nil
	case postgres.Code(err) != "" && !postgres.Passing(err):
		return "", r.Clones.refusal(err)
	}
	return "", err
}

func (r *Rehearsal) rowObstacle(ctx context.Context, st syntax.Statement, change *syntax.RowChange, live uint32, onSubscriber bool) (string, error) {
	clone, err := r.Clones.Definition(ctx, live)
	if err != nil {
		return "", err
	}
	for _, reference := range syntax.Find[*pg.ColumnRef](st.Node) {
		last := syntax.RelationOf(reference.Fields).Relname
		if _, isColumn := clone.Named(last); last == "" || last == change.Alias && !isColumn || len(reference.Fields) > 2 {
			return "it reads a whole row, or names a column with its schema", nil
		}
	}
	onClone := st.Clone()
	if err := r.Clones.standIn(ctx, onClone.Modified()); err != nil {
		return "", err
	}
	sql, err := syntax.Deparse(onClone.Node)
	if err != nil {
		return "", err
	}
	var values []string
	for _, expression := range change.Expressions() {
		text, err := syntax.Expression(expression)
		if err != nil {
			return "", err
		}
		values = append(values, text)
	}
	view := clone.Tree.Root().Schema + ".instep_values"
	err = postgres.ExecAll(ctx, r.Conn, "EXPLAIN "+sql, "CREATE VIEW "+view+" AS SELECT ROW("+strings.Join(values, ", ")+") IS NULL FROM "+
		clone.Tree.Root().Live()+" "+postgres.Ident(change.Alias))
	if err != nil {
		return "", err
	}
	assigned := slices.Concat([]string{}, change.Assigned())
	obstacles, err := postgres.Texts(ctx, r.Conn, rowObstaclesSQL, view, clone.Tree.OIDs(), !change.Deletes, assigned, live, onSubscriber, r.Dropped())
	if err != nil || len(obstacles) == 0 {
		return "", postgres.Explained(err)
	}
	return obstacles[0], nil
}
