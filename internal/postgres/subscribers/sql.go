package subscribers

import (
	_ "embed"

	"instep/internal/postgres"
	"instep/internal/schema"
)

// familySQL begins a query with family: the table $1 and those that inherit from it, or are its partitions.
const familySQL = `WITH RECURSIVE family (oid) AS (SELECT to_regclass($1)::oid
	UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = oid) `

// kinSQL also defines kin, which adds the tables that it is a partition of, under any of whose names it may be published.
const kinSQL = familySQL + `, kin AS (TABLE family UNION SELECT relid::oid FROM pg_partition_ancestors(to_regclass($1))) `

// coversSchemaSQL holds if the publication p has TABLES IN SCHEMA $1. It reads no catalog that Postgres 14 lacks.
const coversSchemaSQL = `EXISTS (SELECT FROM pg_depend own JOIN pg_depend other USING (classid, objid)
	WHERE (own.refclassid, own.refobjid) = (p.tableoid, p.oid)
	AND (other.refclassid, other.refobjid) = ('pg_namespace'::regclass, to_regnamespace($1)))`

// These follow familySQL or kinSQL.
var (
	//go:embed sql/shape_key.sql
	shapeKeySQL string
	//go:embed sql/shape_columns.sql
	shapeColumnsSQL string
	//go:embed sql/deliveries.sql
	deliveriesSQL string
	//go:embed sql/resend_obstacles.sql
	resendObstaclesSQL string
)

var (
	//go:embed sql/dependents.sql
	dependentsSQL string // a format, whose argument is the object's oid
	//go:embed sql/function_callers.sql
	functionCallersSQL string
	//go:embed sql/probed_column.sql
	probedColumnSQL string
)

func ident(name schema.Name) string { return postgres.Ident(name.Schema, name.Table) }
