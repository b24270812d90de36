package chunked

import (
	"context"
	_ "embed"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

var (
	//go:embed sql/table.sql
	tableSQL string
	//go:embed sql/keys.sql
	keysSQL string
	//go:embed sql/children.sql
	childrenSQL string
	//go:embed sql/triggers.sql
	triggersSQL string
	//go:embed sql/functions.sql
	functionsSQL string
)

// table is the relation that a statement writes.
type table struct {
	OID          uint32
	Name, Quoted string
	IsView       bool
	Bytes, Rows  int64
	// Family is the table, with its partitions and the tables that it is one of.
	Family []uint32
	// Inherited says that the statement also writes tables that inherit from it, and share none of its keys.
	Inherited   bool
	RowSecurity bool
	// RuleEvents are as in pg_rewrite.ev_type.
	RuleEvents []string
}

// readTable returns nil if there is no such relation.
func readTable(ctx context.Context, q postgres.Querier, name *pg.RangeVar, withChildren bool) (*table, error) {
	tables, err := postgres.Rows[table](ctx, q, tableSQL, syntax.Written(name), withChildren)
	if err != nil || len(tables) == 0 {
		return nil, postgres.Explained(err)
	}
	return &tables[0], nil
}

// key is a unique or an exclusion index.
type key struct {
	Columns []string // "" stands for an expression
	// Unique says that equal values find at most one row.
	Unique     bool
	Deferrable bool
	// Usable says that its ranges cover all rows, and can be read in order.
	Usable bool
	// Comparable says that one operator's name serves all its columns.
	Comparable bool
	// OperatorSchema has the operators of all its columns, or is "" if the search path finds them.
	OperatorSchema string
	// Types identifies its columns' types and collations.
	Types string
}

// The actions of a foreign key, as in pg_constraint, that change no row.
const (
	noAction = "a"
	restrict = "r"
)

// cascade is the action that repeats the parent's change.
const cascade = "c"

type foreignKey struct {
	Name                   string
	Child                  uint32
	OnDelete, OnUpdate     string
	Columns, ParentColumns []string
}

type trigger struct {
	Name                         string
	PerStatement                 bool
	OnInsert, OnDelete, OnUpdate bool
	// Columns are those of an UPDATE OF.
	Columns []string
	Body    string
}

type function struct {
	// Body is "" unless instep can read its language.
	Body string
	// Volatile is set only for compiled functions, since most others are so merely by default.
	Volatile bool
}
