package sink

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// generation is a row of the table generations, with the work that waits for the next commit.
type generation struct {
	id     string
	oid    uint32
	stored *layout
	// overlaps says that its load has met a key twice, and so probably will again.
	overlaps atomic.Bool

	// The rest is guarded by the session's mutex.
	next   *layout // as stored, unless it has evolved
	fills  fills
	stages []*stage
	direct *change.Batch // inserts that need no stage
	// unchecked has the next commit look at its table even if nothing has changed.
	unchecked bool
	// undropped is why it could not be dropped, and stuck why it could not be renamed or rid of an
	// excluded column while it was stale. Both are tried again after a sweep.
	undropped, stuck error
	// wanted is the name that it was to have at the last commit. Another is tried at once.
	wanted schema.Name
}

func newGeneration(id string, oid uint32, l *layout) *generation {
	return &generation{id: id, oid: oid, stored: l, next: l, fills: fills{}}
}

// pending reports whether the generation has anything for the next commit.
func (g *generation) pending() bool {
	return g.next != g.stored || g.direct != nil || slices.ContainsFunc(g.stages, func(st *stage) bool { return st.filled })
}

// evolve makes a layout the generation's next, and notes what its rows read in the new columns.
func (g *generation) evolve(next *layout, fill map[schema.ColumnID]schema.Value) error {
	for _, c := range next.Table.Columns {
		if g.next.Table.Index(c.ID) >= 0 {
			continue
		}
		value, known := fill[c.ID]
		switch {
		case !known:
			return contract.ErrReload
		case value == nil:
			g.fills[c.ID] = "NULL"
		case c.Type.IsText() && bytes.IndexByte(value, 0) >= 0:
			return holdsNUL(next.Table, c)
		default:
			g.fills[c.ID] = postgres.Literal(string(appendValue(nil, &c.Type, value))) + "::" + next.Types[c.ID]
		}
	}
	g.next = next
	return nil
}

// changes is a query for the changes that the generation's table lacks, in the columns of its next
// version. It is empty if there are none.
func (g *generation) changes(names naming) string {
	stages := g.stages
	if g.stored.Hidden {
		stages = append([]*stage{{name: names.changesOf(g.id), layout: g.stored, filled: true}}, stages...)
	}
	var parts []string
	for _, st := range stages {
		if st.filled {
			parts = append(parts, "SELECT major, minor, deleted, "+g.next.from(st.layout, byID, g.fills)+" FROM "+st.name)
		}
	}
	return strings.Join(parts, " UNION ALL ")
}

// generations are those that the copy has, as of the last commit or Create. They are safe for concurrent use.
type generations struct {
	mu   sync.Mutex
	byID map[string]*generation
}

func (gs *generations) reset(all []*generation) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	gs.byID = map[string]*generation{}
	for _, g := range all {
		gs.byID[g.id] = g
	}
}

// get returns nil if there is none.
func (gs *generations) get(id string) *generation {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	return gs.byID[id]
}

func (gs *generations) snapshot() map[string]*generation {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	return maps.Clone(gs.byID)
}

func (gs *generations) add(g *generation) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	gs.byID[g.id] = g
}

// replace puts each outcome in its generation's place. A nil one removes that.
func (gs *generations) replace(outcomes map[*generation]*generation) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for g, outcome := range outcomes {
		if outcome == nil {
			delete(gs.byID, g.id)
		} else {
			gs.byID[g.id] = outcome
		}
	}
}

// hasTable reports whether a table is a generation's, and still under the name that instep gave it.
func (gs *generations) hasTable(oid uint32, name schema.Name) bool {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for _, g := range gs.byID {
		if g.oid == oid && g.stored.At == name {
			return true
		}
	}
	return false
}
