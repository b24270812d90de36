package sink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"instep/internal/postgres"
	"instep/internal/schema"
)

const longestVarchar = 10485760

// typeOf chooses a column's type in the copy, and makes that if it is an enum.
func (s *Sink) typeOf(ctx context.Context, c schema.Column) (string, error) {
	// A Postgres source's Form begins with the type that is beneath any domains and arrays.
	var base uint32
	var modifier, dimensions int32
	if n, _ := fmt.Sscan(c.Form, &base, &modifier, &dimensions); s.Origin == nil || n < 3 {
		return nearest(c), nil
	}
	name, builtIn := c.Native, !strings.Contains(c.Native, ".")
	var err error
	switch {
	case builtIn:
	case dimensions > 1: // an array of a domain over an array prints unlike any array of its base
		name = ""
	case base < postgres.FirstUserOID:
		err = s.pool.QueryRow(ctx, "SELECT format_type($1, $2)", base, modifier).Scan(&name)
	default:
		name, err = s.userType(ctx, base, modifier, c.Labels)
	}
	switch {
	case name == "" || base < postgres.FirstUserOID && (strings.HasPrefix(name, "reg") || strings.HasPrefix(name, "aclitem")): // these name the source's objects
		return logical(c.Type), err
	case !builtIn && dimensions > 0:
		name += "[]"
	}
	return name, err
}

// userType returns the name of a type of the source's, or "" if the copy cannot have it.
func (s *Sink) userType(ctx context.Context, oid uint32, modifier int32, past map[string]string) (string, error) {
	origin, err := s.Origin.Pool(ctx, 1, s.Trace)
	if err != nil {
		return "", errors.New(err.Error()) // whatever its code, it is not the copy's
	}
	defer origin.Close()
	var name schema.Name
	var spelled, kind string
	var labels []string
	err = origin.QueryRow(ctx, `SELECT nspname, typname, format_type(t.oid, $2), typtype::text, `+labelsSQL+`
		FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace WHERE t.oid = $1`, oid, modifier).Scan(&name.Schema, &name.Table, &spelled, &kind, &labels)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", nil // the stream has yet to tell of its end
	} else if err != nil {
		return "", fmt.Errorf("cannot read the source's types: %s", err.Error())
	}
	var has string
	var stored []string
	err = s.pool.QueryRow(ctx, `SELECT CASE WHEN c.relkind <> 'c' THEN 'table' ELSE typtype::text END, `+labelsSQL+`
		FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace LEFT JOIN pg_class c ON c.oid = typrelid
		WHERE nspname = $1 AND typname = $2`, name.Schema, name.Table).Scan(&has, &stored)
	switch missing := errors.Is(err, pgx.ErrNoRows); {
	case missing && kind == "e":
		err = ensureSchema(ctx, s.pool, name.Schema)
		if err == nil {
			err = run(ctx, s.pool, "CREATE TYPE "+quoted(name)+" AS ENUM ()")
		}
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
	return spelled, run(ctx, s.pool, newLabels(name, stored, labels)...)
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
