package catalog

import (
	_ "embed"
	"strings"
)

//go:embed sql/constraints.sql
var constraintsSQL string

// Constraint is a check or a foreign key. It is a row of constraints.sql.
type Constraint struct {
	OID       int64
	Name      string
	Table     uint32
	TableName string // quoted
	Valid     bool
	// Definition is what follows its name in ADD CONSTRAINT, and Condition a check's expression.
	Definition, Condition string
	Columns               []string

	// The rest are a foreign key's. Operators compare each referenced column with its referring one.
	Parent     uint32
	ParentName string // quoted
	Referenced []string
	Operators  []string
	MatchFull  bool
}

// IsForeignKey reports whether it is no check.
func (c Constraint) IsForeignKey() bool { return c.Parent != 0 }

// Bare is its definition without NOT VALID.
func (c Constraint) Bare() string { return strings.TrimSuffix(c.Definition, " NOT VALID") }
