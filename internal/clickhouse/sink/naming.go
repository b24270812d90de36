package sink

import (
	"strings"

	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// naming says what the copy's tables and views are called, and how the tables are partitioned.
type naming struct {
	home        string // the source's schema whose tables keep their bare names
	log         bool   // the copy is a log, and not a mirror
	partitionBy map[string]string
}

func (n naming) view(name schema.Name) string {
	if name.Schema == n.home || name.Schema == schema.DroppedSchema {
		return name.Table
	}
	return name.Schema + "_" + name.Table
}

func (n naming) changes(name schema.Name) string { return n.view(name) + "_instep_changes" }

func (n naming) generation(g *contract.Generation) string {
	return n.view(g.Born) + "_instep_" + g.ID
}

// storage names the table that holds a generation's rows.
func (n naming) storage(g *contract.Generation) string {
	if n.log {
		return n.changes(g.Table.Name)
	}
	return n.generation(g)
}

func (n naming) partitionKey(name schema.Name) string {
	for _, written := range []string{name.String(), name.Table} {
		for table, expression := range n.partitionBy {
			if strings.EqualFold(table, written) {
				return expression
			}
		}
	}
	return ""
}
