package change

import (
	"slices"
	"strings"

	"instep/internal/schema"
)

// Action is what a foreign key does to the children of a row. It is empty if it leaves them alone.
type Action string

// The actions.
const (
	Follow  Action = "cascade" // they are deleted, or take the new values
	SetNull Action = "set null"
)

// Link is a foreign key of a table. The parent need not be among the tables that are followed.
type Link struct {
	Columns    []schema.ColumnID `json:"columns"`
	Parent     schema.Name       `json:"parent"`
	Referenced []string          `json:"referenced"`
	OnDelete   Action            `json:"on_delete,omitempty"`
	OnUpdate   Action            `json:"on_update,omitempty"`
	// Indirect says that tables which are not followed stand in between. The columns then hold
	// values of the nearest of those, and the actions are the worst that can come of it.
	Indirect bool `json:"indirect,omitempty"`
}

// Equal reports whether two links are the same in every respect.
func (l Link) Equal(o Link) bool {
	return l.Parent == o.Parent && l.OnDelete == o.OnDelete && l.OnUpdate == o.OnUpdate && l.Indirect == o.Indirect &&
		slices.Equal(l.Columns, o.Columns) && slices.Equal(l.Referenced, o.Referenced)
}

// Cascade is the delete of a parent's row, or an update of the columns that a link refers to.
type Cascade struct {
	Link    Link
	Deleted bool
	// Old and New are the values referred to, in the types of the link's columns, and valid during
	// the call. Old is nil if they are not known, and New is nil unless the children take them.
	Old, New []schema.Value
}

// Overlap reports whether two lists of columns' names have one in common, in any letter case.
func Overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(one string) bool {
		return slices.ContainsFunc(b, func(other string) bool { return strings.EqualFold(one, other) })
	})
}

// Action is what the cascade does to the children.
func (c Cascade) Action() Action {
	if c.Deleted {
		return c.Link.OnDelete
	}
	return c.Link.OnUpdate
}
