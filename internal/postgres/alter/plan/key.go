package plan

import (
	"context"
	_ "embed"
	"slices"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/schema"
)

//go:embed sql/unique_keys.sql
var uniqueKeysSQL string

// KeyColumn is a column of the key by which a row of the table is found in its shadow.
type KeyColumn struct {
	Name    string `json:"name"` // quoted
	Type    string `json:"type"`
	NewType string `json:"new_type"`
}

// chooseKey picks a unique key of the live table whose values the change keeps.
func chooseKey(ctx context.Context, q postgres.Querier, live catalog.Tree, change tableChange) (key []KeyColumn, ordered bool, err error) {
	rows, _ := q.Query(ctx, uniqueKeysSQL, live.Root().OID) // CollectRows has the error
	candidates, err := pgx.CollectRows(rows, pgx.RowTo[[]string])
	if err != nil {
		return nil, false, err
	}
	for _, names := range candidates {
		if key, ordered := change.keptKey(names); key != nil {
			return key, ordered, nil
		}
	}
	return nil, false, cannotRebuild(live, "it has no primary key, or unique key on NOT NULL columns, whose values the change keeps")
}

// keptKey returns the key with these columns, or nil if the change does not keep its values. Ordered
// says that they also sort as before.
func (t tableChange) keptKey(names []string) (key []KeyColumn, ordered bool) {
	ordered = true
	for n, name := range names {
		i := slices.IndexFunc(t.before.Columns, func(c catalog.Column) bool { return c.Name == name })
		if i < 0 || slices.Contains(names[:n], name) { // an index may list a column twice
			return nil, false
		}
		was := t.before.Columns[i]
		now, kept := t.after.Column(was.Number)
		if !kept || t.converts(name) {
			return nil, false
		}
		from, to := was.Logical(), now.Logical()
		if now.Type != was.Type && (now.Generated || !oneToOne(from, to)) {
			return nil, false
		}
		key = append(key, KeyColumn{Name: postgres.Ident(name), Type: was.Type, NewType: now.Type})
		ordered = ordered && (from.Kind == schema.Int && to.Kind == schema.Int || from.Kind == schema.UUID && to == from)
	}
	return key, ordered
}

// oneToOne reports whether a cast gives different values for different ones. With a key whose values
// could meet, the replay of one row would remove another.
func oneToOne(from, to schema.Type) bool {
	unlimitedText := to.Kind == schema.Text && to.Size == 0
	return from.FitsIn(to) ||
		from.Kind == schema.Int && (to.Kind == schema.Int || to.Kind == schema.Decimal || unlimitedText) ||
		from.Kind == schema.UUID && unlimitedText
}
