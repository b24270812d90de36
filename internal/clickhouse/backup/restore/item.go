package restore

import (
	"slices"
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/sink"
)

// item is an object on its way to the server.
type item struct {
	saved  *manifest.Object
	target *target
	to     clickhouse.Name
	old    *manifest.Object // what has that name now
	// needs are the items that must be in place before it is made, and tableNeeds before its table is.
	needs, tableNeeds []*item
	// staged is where its table waits, once that is whole.
	staged stagedTable
}

// isState reports whether it is the table that holds a copy's checkpoint.
func (it *item) isState() bool { return it.saved.Name == sink.StateTable }

// inPlace says that the old table itself takes the rows, so that its other replicas get them too.
func (it *item) inPlace() bool {
	return it.saved.Replicated && it.old != nil && it.old.Engine == it.saved.Engine
}

// rank orders what names a table in a way that cannot be followed, such as without its database.
func (it *item) rank() int {
	switch {
	case it.isState():
		return 0
	case it.saved.HasParts() && len(it.tableNeeds) == 0:
		return 1
	case it.saved.Engine == "Dictionary":
		return 2
	case !strings.HasSuffix(it.saved.Engine, "View"):
		return 3
	}
	return 4
}

// inDependencyOrder puts each item after those that it needs, and the states of copies before all.
func inDependencyOrder(items []*item) (ordered []*item) {
	slices.SortStableFunc(items, func(a, b *item) int { return a.rank() - b.rank() })
	seen := map[*item]bool{}
	var add func(*item)
	add = func(it *item) {
		if !seen[it] {
			seen[it] = true
			for _, need := range slices.Concat(it.needs, it.tableNeeds) {
				add(need)
			}
			ordered = append(ordered, it)
		}
	}
	for _, it := range items {
		add(it)
	}
	return ordered
}
