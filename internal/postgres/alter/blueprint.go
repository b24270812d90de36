package alter

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate/rebuild"
	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

// blueprint is a rebuild: how its shadow is filled and completed, and how far that has come.
type blueprint struct {
	Tree []relation `json:"tree"`
	// Schemas are ours. The first also holds the log of changed keys and its trigger's function.
	Schemas []string `json:"schemas"`
	// Fingerprint changes if the table is redefined or truncated, which no row trigger sees.
	Fingerprint string      `json:"fingerprint"`
	Key         []keyColumn `json:"key"`
	Columns     []filling   `json:"columns"`
	Gone        []string    `json:"gone"`
	// Ordered says that the new key sorts as the old one does.
	Ordered bool  `json:"ordered"`
	Rows    int64 `json:"rows"`
	// Meaning is missing in format 1 of the journal.
	Meaning *meaning `json:"meaning,omitempty"`

	// Indexes are built on the shadow after the copy. Orphans are queries that must then find no row.
	Indexes []string `json:"indexes"`
	Orphans []string `json:"orphans,omitempty"`
	// At the swap Unlink is run before the old table goes, and Late after. Validate follows the swap.
	Unlink   []string `json:"unlink,omitempty"`
	Late     []string `json:"late,omitempty"`
	Validate []string `json:"validate,omitempty"`
	// Readers are the slots whose subscriptions are restarted after the swap.
	Readers []string `json:"readers,omitempty"`

	Checkpoint rebuild.Checkpoint `json:"checkpoint"`
	Capturing  bool               `json:"capturing,omitempty"`
	Indexed    bool               `json:"indexed,omitempty"`
	// Triggers are as triggerVersions gave them when the capture began. They are missing before format 3.
	Triggers []string `json:"triggers,omitempty"`
	// Dual says that the trigger may write to the shadow itself.
	Dual    bool `json:"dual,omitempty"`
	Swapped bool `json:"swapped,omitempty"`
}

type keyColumn struct {
	Name    string `json:"name"` // quoted
	Type    string `json:"type"`
	NewType string `json:"new_type"`
}

// filling is a column of the shadow and its value, in terms of the table's columns.
type filling struct {
	Name  string `json:"name"` // quoted
	Value string `json:"value"`
	// Compare is the value in the column's type, if it is sure to be the same each time.
	Compare string `json:"compare,omitempty"`
}

// blueprint derives a rebuild from a clone that has had the statement.
func (p *planner) blueprint(ctx context.Context, live []relation, part part, before contents) (*blueprint, error) {
	if err := p.checkRebuildable(ctx, live, part); err != nil {
		return nil, err
	}
	after, err := p.contents(ctx, live)
	if err != nil {
		return nil, err
	}
	b := &blueprint{Tree: live, Gone: []string{}}
	converted, err := b.fill(part, before, after)
	if err != nil {
		return nil, err
	}
	b.Meaning = meaningOf(part, before, after, converted)
	if err := b.chooseKey(ctx, p, before, after, converted); err != nil {
		return nil, err
	}
	b.Fingerprint, err = fingerprint(ctx, p, live[0].OID)
	if err != nil {
		return nil, err
	}
	items, err := readItems(ctx, p, live, nil)
	for _, it := range items {
		if it.Kind == foreignKeyItem {
			b.Unlink = append(b.Unlink, it.Unmake)
		}
	}
	for _, it := range after.items {
		switch create := p.unclone(it.Make); {
		case it.Kind == indexItem:
			b.Indexes = append(b.Indexes, it.Make)
		case it.Kind == foreignKeyItem && it.Valid:
			b.Late = append(b.Late, create+" NOT VALID")
			b.Validate = append(b.Validate, "ALTER TABLE "+p.unclone(it.Relation)+" VALIDATE CONSTRAINT "+postgres.Ident(it.Name))
			if isNew := !slices.ContainsFunc(before.items, func(was item) bool { return was.Make == it.Make }); err == nil {
				err = b.watchOrphans(ctx, p, it, after, isNew, converted)
			}
		case isLate(it):
			b.Late = append(b.Late, create)
		}
	}
	return b, err
}

func isLate(it item) bool {
	return it.Kind == lateItem || it.Kind == foreignKeyItem || it.Kind == foreignKeyNoteItem || it.Kind == checkItem && !it.Valid
}

// fill works out each column's value, and returns the columns that a USING gives other values.
func (b *blueprint) fill(p part, before, after contents) (converted []string, err error) {
	given := map[string]*pg.Node{}
	for _, c := range p.Commands() {
		switch definition := c.Def.GetColumnDef(); c.Subtype {
		case pg.AlterTableType_AT_AlterColumnType:
			given[c.Name] = definition.RawDefault
		case pg.AlterTableType_AT_AddColumn:
			// A second ADD IF NOT EXISTS of the same column does nothing.
			if _, added := given["+"+definition.Colname]; !added {
				given["+"+definition.Colname] = syntax.ConstraintOf(definition, pg.ConstrType_CONSTR_DEFAULT).GetRawExpr()
			}
		}
	}
	for _, was := range before.columns {
		if _, kept := after.column(was.Number); !kept {
			b.Gone = append(b.Gone, was.Name)
		}
	}
	for _, now := range after.columns {
		was, existed := before.column(now.Number)
		f, expression := filling{Name: postgres.Ident(now.Name)}, given[now.Name]
		if !existed {
			expression = given["+"+now.Name]
		}
		switch {
		case now.Generated:
			continue
		case expression != nil:
			f.Value, err = syntax.Expression(expression)
			if err != nil {
				return nil, err
			}
			if existed && !syntax.IsColumn(expression, was.Name, postgres.TypeOf(was.OID, was.Modifier, false).Kind == schema.Int) {
				converted = append(converted, now.Name)
			}
		case existed:
			f.Value, f.Compare = f.Name, f.Name+"::"+now.Type
		case slices.ContainsFunc(p.Commands(), func(c *pg.AlterTableCmd) bool {
			return c.Subtype == pg.AlterTableType_AT_ColumnDefault && c.Name == now.Name
		}):
			f.Value = "NULL" // its default came after the rows
		default:
			continue // a serial, an identity, or a domain's default
		}
		b.Columns = append(b.Columns, f)
	}
	return converted, nil
}

// oneToOne reports whether a cast gives different values for different ones. A key whose values
// could meet would have the replay of one row remove another.
func oneToOne(from, to schema.Type) bool {
	unlimitedText := to.Kind == schema.Text && to.Size == 0
	return from.FitsIn(to) || from.Kind == schema.Int && (to.Kind == schema.Int || to.Kind == schema.Decimal || unlimitedText) || from.Kind == schema.UUID && unlimitedText
}

// chooseKey picks a unique key of the live table whose values the change keeps.
func (b *blueprint) chooseKey(ctx context.Context, q postgres.Querier, before, after contents, converted []string) error {
	rows, _ := q.Query(ctx, `SELECT array_agg(a.attname::text ORDER BY k.n) FROM pg_catalog.pg_index i, unnest((i.indkey::int2[])[0:i.indnkeyatts - 1]) WITH ORDINALITY k (attnum, n)
		LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = $1 AND a.attnum = k.attnum
		WHERE i.indrelid = $1 AND i.indisunique AND i.indisvalid AND i.indpred IS NULL
		GROUP BY i.indexrelid, i.indisprimary HAVING bool_and(coalesce(a.attnotnull, false)) ORDER BY i.indisprimary DESC, count(*), i.indexrelid`, b.Tree[0].OID) // CollectRows has the error
	candidates, err := pgx.CollectRows(rows, pgx.RowTo[[]string])
	if err != nil {
		return err
	}
	for _, names := range candidates {
		b.Key, b.Ordered = nil, true
		for _, was := range before.columns {
			now, kept := after.column(was.Number)
			from, to := postgres.TypeOf(was.OID, was.Modifier, false), postgres.TypeOf(now.OID, now.Modifier, false)
			if slices.Contains(names, was.Name) && kept && !slices.Contains(converted, was.Name) && (now.Type == was.Type || oneToOne(from, to) && !now.Generated) {
				b.Key = append(b.Key, keyColumn{postgres.Ident(was.Name), was.Type, now.Type})
				b.Ordered = b.Ordered && (from.Kind == schema.Int && to.Kind == schema.Int || from.Kind == schema.UUID && to == from)
			}
		}
		if len(b.Key) == len(names) {
			slices.SortFunc(b.Key, func(x, y keyColumn) int {
				at := func(k keyColumn) int {
					return slices.IndexFunc(names, func(name string) bool { return postgres.Ident(name) == k.Name })
				}
				return at(x) - at(y)
			})
			return nil
		}
	}
	return fmt.Errorf("%s would have to be rebuilt, and cannot be: it has no primary key, or unique key on NOT NULL columns, whose values the change keeps", b.Tree[0])
}

// watchOrphans has a foreign key checked before the swap, if the rows are not known to meet it.
func (b *blueprint) watchOrphans(ctx context.Context, p *planner, it item, after contents, isNew bool, converted []string) error {
	var query string
	var own, referenced []string
	err := qualified(ctx, p, func() error {
		return p.QueryRow(ctx, `SELECT format('SELECT %L || ROW(%s)::text FROM %s c WHERE %s AND NOT EXISTS (SELECT FROM @PARENT@ p WHERE %s) LIMIT 1',
			    format('foreign key %I finds no row for ', k.conname), string_agg(format('c.%I', c.attname), ', '), k.conrelid::regclass,
			    string_agg(format('c.%I IS NOT NULL', c.attname), ' AND '), string_agg(format('p.%I = c.%I', p.attname, c.attname), ' AND ')) || chr(1) || k.confrelid::regclass,
			  array_agg(c.attname::text) FILTER (WHERE k.conrelid = ANY ($2)), array_agg(p.attname::text) FILTER (WHERE k.confrelid = ANY ($2))
			FROM pg_constraint k, unnest(k.conkey, k.confkey) pair (child, parent), pg_attribute c, pg_attribute p
			WHERE k.oid = $1::int8::oid AND (c.attrelid, c.attnum) = (k.conrelid, child) AND (p.attrelid, p.attnum) = (k.confrelid, parent) GROUP BY k.oid`,
			it.OID, oidsOf(after.tree)).Scan(&query, &own, &referenced)
	})
	changed := func(name string) bool { return slices.Contains(converted, name) }
	switch {
	case err != nil:
		return err
	case slices.ContainsFunc(referenced, changed):
		return fmt.Errorf("%s would have to be rebuilt, and cannot be: USING changes values that foreign key %s refers to", b.Tree[0], it.Name)
	case isNew || slices.ContainsFunc(own, changed):
		query, parent, _ := strings.Cut(query, "\x01")
		if referenced == nil {
			parent = p.unclone(parent)
		}
		b.Orphans = append(b.Orphans, strings.Replace(query, "@PARENT@", parent, 1))
	}
	return nil
}

func fingerprint(ctx context.Context, q postgres.Querier, oid uint32) (string, error) {
	tree, err := readTree(ctx, q, oid, "")
	if err != nil {
		return "", err
	}
	items, err := readItems(ctx, q, tree, nil)
	if err != nil {
		return "", err
	}
	columns, err := postgres.Texts(ctx, q, `SELECT concat_ws(' ', attrelid, attname, atttypid, atttypmod, attcollation, attnotnull, attstorage, attcompression, d.oid, col_description(attrelid, attnum))
		FROM pg_catalog.pg_attribute LEFT JOIN pg_catalog.pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum) WHERE attrelid = ANY ($1) AND attnum > 0 ORDER BY attrelid, attnum`, oidsOf(tree))
	var files []string
	for _, r := range tree {
		files = append(files, fmt.Sprint(r.OID, r.File, r.Make))
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, files, items, columns))), err
}
