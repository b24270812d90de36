package subscribers

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
)

// timing says when a subscriber must make a change.
type timing int

const (
	anyTime      timing = iota // it accepts and refuses the same rows as before
	beforeSource               // it accepts more
	inStream                   // it changes a name or a meaning
	afterSource                // it accepts less
)

// item is a statement of the source's, or a clause of one, or what such a clause implies.
type item struct {
	place  int
	timing timing
	// tables are those whose rows it bears on, and subject the column, if it is only one.
	tables  []*table
	subject string
	// models are the tables that it takes its shape from: a partition's parent, the table after LIKE.
	models []*table
	// statement is the source's, and on is what it becomes on each subscriber that is concerned.
	statement syntax.Statement
	on        map[*topology.Node]ddl
	settings  []string // the source's values of pinnedSettings
	// tolerable says that a replica goes on working without it, whatever its timing.
	tolerable bool
	// deferred says that it must wait for rows that the source sends after its commit.
	deferred bool
	// preliminary says that it only prepares for another, and is not needed in the stream.
	preliminary bool
	// adds says that it adds a column, whose position depends on those added before it.
	adds bool
	// parent is the new table that its foreign key refers to, whose rows a subscriber copies after the commit.
	parent *table
}

// ddl is an item on one subscriber: a clause of the source's ALTER TABLE, or else a whole statement.
type ddl struct {
	clause *pg.AlterTableCmd
	sql    string
	undo   *Undo
}

// mayPass reports whether the item can be moved ahead of an earlier one.
func (it *item) mayPass(earlier *item) bool {
	modelled := func(t *table) bool { return slices.Contains(earlier.tables, t) || slices.Contains(earlier.models, t) }
	switch {
	case it.timing == anyTime, slices.ContainsFunc(it.models, modelled):
		return false
	case it.adds && earlier.adds && it.tables[0] == earlier.tables[0]:
		return false
	case earlier.tolerable && it.subject != earlier.subject: // a default that was held back
		return true
	}
	overlaps := it.subject == "" || it.subject == earlier.subject || earlier.subject == "" && it.place != earlier.place
	for _, t := range it.tables {
		for _, other := range earlier.tables {
			reusesName := t != other && t.name == other.name
			if reusesName || t == other && overlaps {
				return false
			}
		}
	}
	return true
}

// render turns items into a subscriber's statements, under the source's settings. The clauses of one
// statement stay together, so that the table is rewritten once. Local settings end with the transaction.
func render(n *topology.Node, items []*item, local bool) ([]string, error) {
	var statements []string
	settings := make([]string, len(pinnedSettings))
	for len(items) > 0 {
		it := items[0]
		for i, value := range it.settings {
			if value != settings[i] || statements == nil {
				set := fmt.Sprintf("SELECT pg_catalog.set_config('%s', %s, %t)", pinnedSettings[i], postgres.EscapedLiteral(value), local)
				statements = append(statements, set)
			}
		}
		settings = it.settings
		if it.on[n].clause == nil {
			statements = append(statements, it.on[n].sql)
			items = items[1:]
			continue
		}
		var clauses []*pg.AlterTableCmd
		for len(items) > 0 && items[0].place == it.place && items[0].on[n].clause != nil {
			clauses = append(clauses, items[0].on[n].clause)
			items = items[1:]
		}
		sql, err := it.statement.Alter(clauses...)
		if err != nil {
			return nil, err
		}
		statements = append(statements, sql)
	}
	return statements, nil
}
