package sink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/postgres"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

const longestVarchar = 10485760

var systemColumns = []string{"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}

// typeMapper chooses the types of the copy's columns, and makes the enums among them.
type typeMapper struct {
	pool   *pgxpool.Pool     // the copy's
	origin *postgres.Address // the source, if that is Postgres
	trace  func(sql string)
}

// layOut chooses the types for a version of a table, which readers will find in a schema.
// A column that has not changed keeps its own.
func (m typeMapper) layOut(ctx context.Context, t *schema.Table, schemaName string, before *layout) (*layout, error) {
	l := &layout{Table: t, Types: map[schema.ColumnID]string{}, At: before.At, Hidden: before.Hidden}
	names := []string{schemaName, t.Name.Table}
	for _, c := range t.Columns {
		if slices.Contains(systemColumns, c.Name) {
			return nil, contract.Faultf("Postgres keeps the column name %s for itself; "+
				"rename it in the source, or list %s.%[1]s in exclude_columns", c.Name, t.Name)
		}
		names = append(names, c.Name)
		var was schema.Column
		if i := before.Table.Index(c.ID); i >= 0 {
			was = before.Table.Columns[i]
		}
		if was.Type == c.Type && was.Native == c.Native && was.Form == c.Form && maps.Equal(was.Labels, c.Labels) {
			l.Types[c.ID] = before.Types[c.ID]
			continue
		}
		name, err := m.typeOf(ctx, c)
		if err != nil {
			return nil, err
		}
		l.Types[c.ID] = name
		if was.Type.Kind == schema.Printed && name != before.Types[c.ID] {
			return nil, contract.Reloadf("column %s goes from %s to %s in the copy", c.Name, before.Types[c.ID], name)
		}
	}
	for _, name := range names {
		if len(name) > postgres.MaxName {
			return nil, contract.Faultf("the name %s is longer than the %d bytes that Postgres allows; "+
				"rename it in the source, or leave it out", name, postgres.MaxName)
		}
	}
	return l, nil
}

// typeOf chooses a column's type in the copy, and makes that if it is an enum.
func (m typeMapper) typeOf(ctx context.Context, c schema.Column) (string, error) {
	// A Postgres source's Form begins with the type that is beneath any domains and arrays.
	var base uint32
	var modifier, dimensions int32
	n, _ := fmt.Sscan(c.Form, &base, &modifier, &dimensions) // n says enough
	if m.origin == nil || n < 3 {
		return nearest(c), nil
	}
	name := c.Native
	builtIn := !strings.Contains(c.Native, ".")
	var err error
	switch {
	case builtIn:
	case dimensions > 1: // an array of a domain over an array prints unlike any array of its base
		name = ""
	case base < postgres.FirstUserOID:
		err = m.pool.QueryRow(ctx, "SELECT format_type($1, $2)", base, modifier).Scan(&name)
	default:
		name, err = m.userType(ctx, base, modifier, c.Labels)
	}
	namesSourceObjects := base < postgres.FirstUserOID && (strings.HasPrefix(name, "reg") || strings.HasPrefix(name, "aclitem"))
	switch {
	case name == "" || namesSourceObjects:
		return logical(c.Type), err
	case !builtIn && dimensions > 0:
		name += "[]"
	}
	return name, err
}

// userType returns the name of a type of the source's, or "" if the copy cannot have it.
func (m typeMapper) userType(ctx context.Context, oid uint32, modifier int32, past map[string]string) (string, error) {
	origin, err := m.origin.Pool(ctx, 1, m.trace)
	if err != nil {
		return "", errors.New(err.Error()) // whatever its code, it is not the copy's
	}
	defer origin.Close()
	var name schema.Name
	var spelled, kind string
	var labels []string
	err = origin.QueryRow(ctx, `SELECT nspname, typname, format_type(t.oid, $2), typtype::text, `+labelsSQL+`
		FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace WHERE t.oid = $1`,
		oid, modifier).Scan(&name.Schema, &name.Table, &spelled, &kind, &labels)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", nil // the stream has yet to tell of its end
	}
	if err != nil {
		return "", fmt.Errorf("cannot read the source's types: %s", err.Error())
	}
	var has string
	var stored []string
	err = m.pool.QueryRow(ctx, `SELECT CASE WHEN c.relkind <> 'c' THEN 'table' ELSE typtype::text END, `+labelsSQL+`
		FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace LEFT JOIN pg_class c ON c.oid = typrelid
		WHERE nspname = $1 AND typname = $2`, name.Schema, name.Table).Scan(&has, &stored)
	switch missing := errors.Is(err, pgx.ErrNoRows); {
	case missing && kind == "e":
		if err := ensureSchema(ctx, m.pool, name.Schema); err != nil {
			return "", err
		}
		err = run(ctx, m.pool, "CREATE TYPE "+quoted(name)+" AS ENUM ()")
	case missing || err == nil && has != kind:
		return "", nil
	}
	if err != nil || kind != "e" {
		return spelled, err
	}
	// The stream may be behind the renaming of a label.
	for _, label := range slices.Sorted(maps.Values(past)) {
		if !slices.Contains(labels, label) {
			labels = append(labels, label)
		}
	}
	return spelled, run(ctx, m.pool, newLabels(name, stored, labels)...)
}

const labelsSQL = "ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)"

// newLabels gives an enum the labels that it lacks, each before the next one that it has.
func newLabels(enum schema.Name, stored, wanted []string) (statements []string) {
	for i, label := range wanted {
		if slices.Contains(stored, label) {
			continue
		}
		sql := "ALTER TYPE " + quoted(enum) + " ADD VALUE IF NOT EXISTS " + postgres.Literal(label)
		if next := slices.IndexFunc(wanted[i:], func(l string) bool { return slices.Contains(stored, l) }); next >= 0 {
			sql += " BEFORE " + postgres.Literal(wanted[i+next])
		}
		statements = append(statements, sql)
	}
	return statements
}

// nearest is the type for a column of another kind of server. JSON is not jsonb, which would print
// some numbers differently and refuse \u0000.
func nearest(c schema.Column) string {
	family := strings.ToLower(c.Native)
	if i := strings.IndexAny(family, "( "); i >= 0 {
		family = family[:i]
	}
	switch printed := c.Type == (schema.Type{Kind: schema.Printed}); {
	case printed && family == "json":
		return "json"
	case printed && family == "time":
		return "interval"
	case c.Type.Kind == schema.Text && strings.HasSuffix(family, "text"):
		return "text"
	}
	return logical(c.Type)
}

// logical is the smallest type that has every value of a logical one.
func logical(t schema.Type) string {
	if t.Array {
		return logical(t.Element()) + "[]"
	}
	switch t.Kind {
	case schema.Bool:
		return "boolean"
	case schema.Int:
		return integer(t.Size)
	case schema.Uint:
		return integer(t.Size + 1)
	case schema.Float:
		if t.Size == 32 {
			return "real"
		}
		return "double precision"
	case schema.Decimal:
		return fmt.Sprintf("numeric(%d,%d)", t.Size, t.Scale)
	case schema.Date:
		return "date"
	case schema.Timestamp:
		return fmt.Sprintf("timestamp(%d) without time zone", t.Size)
	case schema.Instant:
		return fmt.Sprintf("timestamp(%d) with time zone", t.Size)
	case schema.UUID:
		return "uuid"
	case schema.Bytes:
		return "bytea"
	case schema.Text:
		if t.Size > 0 && t.Size <= longestVarchar {
			return fmt.Sprintf("character varying(%d)", t.Size)
		}
	}
	return "text"
}

func integer(bits int) string {
	switch {
	case bits <= 16:
		return "smallint"
	case bits <= 32:
		return "integer"
	case bits <= 64:
		return "bigint"
	}
	return "numeric(20,0)"
}
