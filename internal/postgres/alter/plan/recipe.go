package plan

import (
	"fmt"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/rehearsal"
)

// Rebuild is the recipe for one shadow: how it is filled from its table, and how it takes that table's
// place. It is stored in the journal.
type Rebuild struct {
	// Tree is the live table. Its clones are the shadow.
	Tree catalog.Tree `json:"tree"`
	// Schemas are the shadow's own. The first has its root.
	Schemas []string `json:"schemas"`
	// Rows is the server's estimate for the table.
	Rows int64 `json:"rows"`
	// Fingerprint is as catalog.Fingerprint gave it. It shows the changes that no row trigger sees.
	Fingerprint string `json:"fingerprint"`

	Key []KeyColumn `json:"key"`
	// Ordered says that the new key sorts as the old one does.
	Ordered bool `json:"ordered"`
	// Path are the schemas that the search path needs too, for the key's operators.
	Path []string `json:"path,omitempty"`
	// Filled gives the rows of which the Columns are taken. Compared gives the same, less what is not repeatable.
	Filled   Query          `json:"filled,omitzero"`
	Compared Query          `json:"compared,omitzero"`
	Columns  []ShadowColumn `json:"columns"`
	// MayLackRows says that Compared has rows which Filled may not.
	MayLackRows bool `json:"may_lack_rows,omitempty"`
	// Indexes are built on the shadow after the copy.
	Indexes []string `json:"indexes"`
	// Clusters says that the rows are then put in the order of the index that has that mark.
	Clusters bool `json:"clusters,omitempty"`
	// Values is missing in format 1 of the journal.
	Values *rehearsal.ValueChange `json:"meaning,omitempty"`

	Places Places `json:"places,omitzero"`
	// MaterializedViews read the table, or one another, and are made again over the shadow. Their queries
	// need its columns under the live table's names, which RenamesBack give them for a moment.
	MaterializedViews catalog.Tree `json:"materialized_views,omitempty"`
	RenamesBack       []Rename     `json:"renames_back,omitempty"`
	// MayLinger says that the old table may outlast the commit: its rows are like the shadow's, and nothing that it may need is dropped.
	MayLinger bool `json:"may_linger,omitempty"`
	// Renames give the table's columns the shadow's names, just before the swap.
	Renames []Rename `json:"renames,omitempty"`
	// DroppedColumns are then those of the table that the shadow lacks. It is never nil.
	DroppedColumns []string `json:"gone"`
	// Carries says that the shadow takes the table's triggers, policies and the like at the swap. Before
	// format 3 it does not: Unlink is run before the old table goes, and Late has them all.
	Carries bool     `json:"carries,omitempty"`
	Unlink  []string `json:"unlink,omitempty"`
	Late    []string `json:"late,omitempty"`
}

// Places say where in the commit a shadow is swapped in.
type Places struct {
	// The table takes no more writes from the statement at Seal on, and is replaced before that at Swap.
	Seal int `json:"seal"`
	Swap int `json:"swap"`
	// AfterWrites says that DML comes before the Seal, and AfterOthers that any statement is run before the Swap.
	AfterWrites bool `json:"after_writes,omitempty"`
	AfterOthers bool `json:"after_others,omitempty"`
}

// Query is what goes around a subquery of a table's rows to make another. The zero value changes nothing.
type Query struct {
	Before string `json:"before"`
	After  string `json:"after"`
}

// ShadowColumn is a column of a shadow, and its value in the Rebuild's rows.
type ShadowColumn struct {
	Name  string `json:"name"` // quoted
	Value string `json:"value"`
	// Compare is the value in the column's type, if it is sure to be the same each time. The plan leaves out the cast.
	Compare string `json:"compare,omitempty"`
}

// ViewPrefix begins the names of the schemas in which materialized views are made again.
func ViewPrefix(hiddenSchema string) string { return hiddenSchema + "_" }

// Rename gives a column another name.
type Rename struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// SQL is the statement for a quoted table.
func (r Rename) SQL(table string) string {
	return "ALTER TABLE " + table + " RENAME COLUMN " + postgres.Ident(r.From) + " TO " + postgres.Ident(r.To)
}

// alignColumns returns what gives a table's columns the names that they have in another definition of it,
// and the names that those which that one lacks have afterwards.
func alignColumns(table, other catalog.Definition) (renames []Rename, lacking []string) {
	var last []Rename
	lacking = []string{}
	for _, was := range table.Columns {
		now, kept := other.Column(was.Number)
		name := was.Name
		taker, taken := other.Named(was.Name)
		if _, existed := table.Column(taker.Number); taken && existed && taker.Number != was.Number {
			name = fmt.Sprint("instep_column_", was.Number)
			renames = append(renames, Rename{From: was.Name, To: name})
		}
		_, held := table.Named(now.Name)
		switch {
		case !kept:
			lacking = append(lacking, name)
		case name != now.Name && held:
			last = append(last, Rename{From: name, To: now.Name})
		case name != now.Name:
			renames = append(renames, Rename{From: name, To: now.Name})
		}
	}
	return append(renames, last...), lacking
}
