package subscribers

import (
	"cmp"
	"context"
	"fmt"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	definitions "instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

// rehearsal asks questions of the transaction on the source in which the script is rehearsed. That has the
// script's settings and the types that it has made so far, so a name means there what it means to the script.
type rehearsal struct{ q postgres.Querier }

// settings returns the values of pinnedSettings.
func (r rehearsal) settings(ctx context.Context) (values []string, err error) {
	err = r.q.QueryRow(ctx, `SELECT array_agg(CASE name
		WHEN 'search_path' THEN array_to_string(ARRAY(SELECT quote_ident(unnest(current_schemas(false)))), ', ')
		ELSE current_setting(name) END ORDER BY n) FROM unnest($1::text[]) WITH ORDINALITY s (name, n)`, pinnedSettings).Scan(&values)
	return values, err
}

// creationSchema returns the schema in which CREATE puts a table.
func (r rehearsal) creationSchema(ctx context.Context, relation *pg.RangeVar) (name string, err error) {
	err = r.q.QueryRow(ctx, "SELECT coalesce(nullif($1, ''), current_schema(), '')", relation.Schemaname).Scan(&name)
	return name, err
}

// createsIn reports whether CREATE would put a table in a given schema.
func (r rehearsal) createsIn(ctx context.Context, schemaName string, relation *pg.RangeVar) bool {
	same, err := postgres.Holds(ctx, r.q, "$1 = coalesce(nullif($2, ''), current_schema())", schemaName, relation.Schemaname)
	return same || err != nil // the rehearsal's next statement reports it
}

// onSearchPath qualifies a name with each schema of the search path.
func (r rehearsal) onSearchPath(ctx context.Context, name string) ([]string, error) {
	return postgres.Texts(ctx, r.q, "SELECT format('%I.%I', unnest(current_schemas(false)), $1::text)", name)
}

func (r rehearsal) names(ctx context.Context, sql string, args ...any) ([]schema.Name, error) {
	names, err := postgres.Rows[schema.Name](ctx, r.q, sql, args...)
	return names, postgres.Explained(err)
}

// resolve returns the table that a relation is, if it is one.
func (r rehearsal) resolve(ctx context.Context, relation *pg.RangeVar) ([]schema.Name, error) {
	return r.names(ctx, `SELECT nspname::text, relname::text FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
		WHERE c.oid = to_regclass($1) AND relkind IN ('r', 'p')`, syntax.Written(relation))
}

// dependents returns the tables that depend on a type, a schema or an extension.
func (r rehearsal) dependents(ctx context.Context, what object) ([]schema.Name, error) {
	return r.names(ctx, fmt.Sprintf(dependentsSQL, what.kind.lookup("$2")), string(what.kind), syntax.Written(what.name), postgres.WorkPrefix)
}

// callers returns the tables whose checks or generated columns call a function of some name.
func (r rehearsal) callers(ctx context.Context, function string) ([]schema.Name, error) {
	return r.names(ctx, functionCallersSQL, function, postgres.WorkPrefix)
}

// parent returns the table that one is a partition of, if it is a partition.
func (r rehearsal) parent(ctx context.Context, partition schema.Name) ([]schema.Name, error) {
	return r.names(ctx, `SELECT nspname::text, relname::text FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_class c ON c.oid = inhparent
		JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE inhrelid = to_regclass($1) AND relkind = 'p'`, ident(partition))
}

// ancestors returns the tables above a partition.
func (r rehearsal) ancestors(ctx context.Context, partition schema.Name) ([]schema.Name, error) {
	return r.names(ctx, `SELECT nspname::text, relname::text FROM pg_catalog.pg_partition_ancestors(to_regclass($1))
		JOIN pg_catalog.pg_class c ON c.oid = relid JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
		WHERE relid <> to_regclass($1)`, ident(partition))
}

// hasDefaultPartition reports whether a table has a default partition, other than a given one. A partition
// that comes or goes then changes where rows belong, and a subscriber must follow at the same row.
func (r rehearsal) hasDefaultPartition(ctx context.Context, parent, other schema.Name) (bool, error) {
	return postgres.Holds(ctx, r.q, `SELECT partdefid NOT IN (0, coalesce(to_regclass($2)::oid, 0))
		FROM pg_catalog.pg_partitioned_table WHERE partrelid = to_regclass($1)`, ident(parent), ident(other))
}

func hasRows(ctx context.Context, q postgres.Querier, table schema.Name) (bool, error) {
	return postgres.Holds(ctx, q, "EXISTS (TABLE "+ident(table)+")")
}

// probed is what the source makes of a column's definition.
type probed struct {
	column column
	// known is false if the rehearsal lacks something that the definition needs.
	known bool
	// value is what existing rows get, if it is the same for all and not NULL. Otherwise varies says
	// whether each gets one of its own.
	value  *string
	varies bool
	// computed says that its type is a domain whose default is not a constant.
	computed bool
}

// probe adds a column to an empty table, in a schema that is named after a plan, and rolls that back.
func (r rehearsal) probe(ctx context.Context, planID string, definition *pg.ColumnDef) (p probed, err error) {
	schemaName := postgres.WorkPrefix + planID + "_probe"
	table := schemaName + ".t"
	add, err := syntax.Parse("ALTER TABLE " + table + " ADD c int")
	if err != nil {
		return p, err
	}
	defaults := syntax.WithoutConstraints(definition.Constraints, func(c *pg.Constraint) bool {
		return c.Contype != pg.ConstrType_CONSTR_DEFAULT && c.Contype != pg.ConstrType_CONSTR_IDENTITY
	})
	sql, err := add[0].Alter(addColumnClause(&pg.ColumnDef{Colname: "c", TypeName: definition.TypeName, Constraints: defaults}))
	if err != nil {
		return p, err
	}
	if err := postgres.ExecAll(ctx, r.q, "SAVEPOINT probe; CREATE SCHEMA "+schemaName+"; CREATE TABLE "+table+" ()"); err != nil {
		return p, err
	}
	const printExactly = "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3"
	p.known = postgres.ExecAll(ctx, r.q, sql, printExactly) == nil
	if p.known {
		c := &p.column
		err = r.q.QueryRow(ctx, probedColumnSQL, table).Scan(&c.Type, &c.Modifier, &p.value, &p.varies, &c.Constrained, &p.computed)
	}
	rollbackErr := postgres.ExecAll(ctx, r.q, "ROLLBACK TO probe; RELEASE probe")
	return p, cmp.Or(err, rollbackErr)
}

// repeatable reports whether an expression gives the same for a row on any server, under the pinned settings.
func (r rehearsal) repeatable(ctx context.Context, expression *pg.Node) (bool, error) {
	return definitions.Repeatable(ctx, r.q, expression)
}
