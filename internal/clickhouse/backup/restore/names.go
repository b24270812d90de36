package restore

import (
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/syntax"
)

// nameMap takes the names in a backup's SQL to where they are restored. Its keys are the names in the backup.
type nameMap struct {
	// known is all that the backup has, and items what is restored of that.
	known   map[clickhouse.Name]*manifest.Object
	items   map[clickhouse.Name]*item
	targets map[string]*target
}

func newNameMap(m *manifest.Manifest) *nameMap {
	n := &nameMap{known: map[clickhouse.Name]*manifest.Object{}, items: map[clickhouse.Name]*item{}, targets: map[string]*target{}}
	for _, o := range m.Objects {
		n.known[o.FullName()] = o
	}
	return n
}

// assign makes an item of each object, in the target of its database.
func (n *nameMap) assign(targets []*target, objects []*manifest.Object) (items []*item) {
	for _, t := range targets {
		n.targets[t.saved.Name] = t
	}
	for _, o := range objects {
		t := n.targets[o.Database]
		it := &item{saved: o, target: t, to: clickhouse.Name{Database: t.name, Table: o.Name}}
		n.items[o.FullName()] = it
		items = append(items, it)
	}
	for _, it := range items {
		n.findNeeds(it)
	}
	return items
}

func (n *nameMap) findNeeds(it *item) {
	table := it.saved.Storage()
	_, it.needs = n.rewrite(it.saved.ParsedDefinition().Body, it, clickhouse.Name{})
	_, it.tableNeeds = n.rewrite(table.ParsedDefinition().Body, it, clickhouse.Name{})
	for _, m := range table.Mutations {
		_, named := n.rewrite(strings.Join(m.Commands, ", "), it, clickhouse.Name{})
		it.tableNeeds = append(it.tableNeeds, named...)
	}
}

// rewrite gives the names in an object's SQL their new database, and returns the other items that it names.
// The object's own table becomes selfAs, if that is set.
func (n *nameMap) rewrite(sql string, self *item, selfAs clickhouse.Name) (mapped string, named []*item) {
	mapped = syntax.MapNames(sql, func(name clickhouse.Name, sure bool) clickhouse.Name {
		it := n.items[name]
		switch {
		case selfAs.Table != "" && name == self.saved.Storage().FullName():
			return selfAs
		case it != nil && it != self:
			named = append(named, it)
		}
		if t := n.targets[name.Database]; t != nil && (sure || n.known[name] != nil) {
			name.Database = t.name
		}
		return name
	})
	return mapped, named
}

// definitionOf gives an object's definition, or its inner table's, for the place where it is restored.
func (n *nameMap) definitionOf(it *item, o *manifest.Object) syntax.Definition {
	d := o.ParsedDefinition().WithoutHiddenCalls()
	d.Body, _ = n.rewrite(d.Body, it, clickhouse.Name{})
	return d
}
