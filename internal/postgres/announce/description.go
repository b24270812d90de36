package announce

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"instep/internal/postgres"
	"instep/internal/schema"
)

// Description is a table as describe.sql gives it.
type Description struct {
	OID         uint32            `json:"oid"`
	Schema      string            `json:"schema"`
	Name        string            `json:"name"`
	Partitioned bool              `json:"partitioned,omitempty"`
	LastColumn  schema.ColumnID   `json:"last_column"`
	Key         []schema.ColumnID `json:"key,omitempty"`
	Leaves      []Leaf            `json:"leaves"`
	// Unfit, if set, is one word for why it must not be published, and then the relation at fault.
	Unfit        string       `json:"unfit,omitempty"`
	Columns      []Column     `json:"columns"`
	Publications []Membership `json:"publications,omitempty"`
	// Origin is the oid of its first ancestor, if apply has rebuilt it. See Lineage.
	Origin uint32 `json:"origin,omitempty"`
	// Revived says that a rebuild replaced it, and that it has been brought back into use beside its successor.
	Revived bool `json:"revived,omitempty"`
}

// Leaf is a relation that holds a table's rows: the table itself, or one of its partitions.
type Leaf struct {
	OID  uint32 `json:"oid"`
	File uint32 `json:"file"`
	// Attached changes when a partition is detached and attached again.
	Attached string `json:"attached,omitempty"`
	// Identity names the columns of an old row that are logged, unless all are.
	Identity []string `json:"identity,omitempty"`
	// Empty says that the announced statement has just attached it, with no rows.
	Empty bool `json:"empty,omitempty"`
}

// Column is a row of pg_attribute, with its type resolved through domains and arrays to Base.
type Column struct {
	ID           schema.ColumnID   `json:"id"`
	Name         string            `json:"name"`
	NotNull      bool              `json:"not_null,omitempty"`
	Type         uint32            `json:"type"`
	Modifier     int32             `json:"modifier"`
	Native       string            `json:"native"`
	Xmin         string            `json:"xmin"`
	HasMissing   bool              `json:"has_missing,omitempty"`
	Base         uint32            `json:"base"`
	BaseModifier int32             `json:"base_modifier"`
	Dimensions   int               `json:"dimensions,omitempty"`
	Delimiter    string            `json:"delimiter"`
	Formula      string            `json:"formula,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	Fields       string            `json:"fields,omitempty"`
	// Missing is what older rows read in a column that was added without a rewrite. Only a message has it.
	Missing *string `json:"missing,omitempty"`
}

// Membership is a table's part in a publication.
type Membership struct {
	Name string `json:"name"`
	// Entry changes when the table is taken out and put back, and Xmin when the publication is altered.
	Entry         uint32            `json:"entry"`
	Xmin          string            `json:"xmin"`
	Listed        bool              `json:"listed,omitempty"`
	Columns       []schema.ColumnID `json:"columns,omitempty"`
	Filter        string            `json:"filter,omitempty"`
	ViaRoot       bool              `json:"via_root,omitempty"`
	AllOperations bool              `json:"all_operations"`
	InPart        bool              `json:"in_part,omitempty"`
}

// TableID is the id of a table whose first ancestor has an oid.
func TableID(oid uint32) schema.TableID { return schema.TableID(strconv.FormatUint(uint64(oid), 10)) }

// ID is what a copy knows the table by. It lasts through rebuilds, once a Lineage has identified the table.
func (d *Description) ID() schema.TableID {
	if d.Revived {
		return revivedPrefix + TableID(d.OID)
	}
	return TableID(cmp.Or(d.Origin, d.OID))
}

// FullName is the table's name with its schema.
func (d *Description) FullName() schema.Name { return schema.Name{Schema: d.Schema, Table: d.Name} }

// From is the table as a query's FROM names it. A table's children by inheritance are tables of their own.
func (d *Description) From() string {
	if d.Partitioned {
		return postgres.Ident(d.Schema, d.Name)
	}
	return "ONLY " + postgres.Ident(d.Schema, d.Name)
}

// Column returns nil if the table has no such column.
func (d *Description) Column(id schema.ColumnID) *Column {
	if i := slices.IndexFunc(d.Columns, func(c Column) bool { return c.ID == id }); i >= 0 {
		return &d.Columns[i]
	}
	return nil
}

// Published reports whether the table is in any publication.
func (d *Description) Published() bool { return len(d.Publications) > 0 }

// publishes reports whether a column is in the publication's column list, if there is one.
func (d *Description) publishes(id schema.ColumnID) bool {
	return !d.Published() || d.Publications[0].Columns == nil || slices.Contains(d.Publications[0].Columns, id)
}

// LogicalType is the type in which the column's values are decoded.
func (c *Column) LogicalType() schema.Type {
	if c.Dimensions > 1 || c.Dimensions == 1 && c.Delimiter != "," {
		return schema.Type{Kind: schema.Printed}
	}
	return postgres.TypeOf(c.Base, c.BaseModifier, c.Dimensions == 1)
}

func (c *Column) number(moneyScale int) schema.Type {
	if c.Dimensions > 1 {
		return schema.Type{}
	}
	return postgres.NumberOf(c.Base, c.BaseModifier, c.Dimensions == 1, moneyScale)
}

// Form is as in schema.Column.
func (c *Column) Form() string {
	return strings.TrimSpace(fmt.Sprintf("%d %d %d %s", c.Base, c.BaseModifier, c.Dimensions, c.Fields))
}
