package plan

import (
	"context"
	"maps"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

// fate is what a transaction has done to the values of a column so far.
type fate int

const (
	intact   fate = iota // they are those of the live table
	updated              // some are others, in the same type
	cast                 // they have another type, and those that differed still differ
	computed             // any may be another
	uniform              // it is new, and has one value in every row
	empty                // it is new, and NULL in every row
)

// history is what a transaction has done to one live table so far.
type history struct {
	live catalog.Tree
	// start is its clone as the transaction found it, and now as it is.
	start, now catalog.Definition
	fates      map[int16]fate
	// indexed says that it has got a unique index.
	indexed           bool
	inserted, deleted bool
}

func (h *history) root() uint32 { return h.live.Root().OID }

// are reports whether each of some columns has one of these fates.
func (h *history) are(columns []string, fates ...fate) bool {
	return !slices.ContainsFunc(h.numbers(columns), func(n int16) bool { return !slices.Contains(fates, h.fates[n]) })
}

// asItStands reports whether the live table has the very rows that some columns have by now.
func (h *history) asItStands(columns []string) bool { return !h.deleted && h.are(columns, intact) }

func (h *history) numbers(columns []string) []int16 {
	numbers := make([]int16, len(columns))
	for i, name := range columns {
		c, _ := h.now.Named(name)
		numbers[i] = c.Number
	}
	return numbers
}

// startName returns the name that a column has in the live table.
func (h *history) startName(name string) string {
	now, _ := h.now.Named(name)
	if was, existed := h.start.Column(now.Number); existed {
		return was.Name
	}
	return name
}

// write is what DML does to a table. Assigned has "" for any column.
type write struct {
	inserts, deletes bool
	assigned         []string
}

func (h *history) apply(w write) {
	h.inserted = h.inserted || w.inserts
	h.deleted = h.deleted || w.deletes
	for _, c := range h.now.Columns {
		follows := c.Generated && len(w.assigned) > 0
		if w.inserts && h.fates[c.Number] >= uniform {
			h.fates[c.Number] = computed
		}
		if !follows && !overlap(w.assigned, []string{c.Name, ""}) {
			continue
		}
		if h.fates[c.Number] <= updated {
			h.fates[c.Number] = updated
		} else {
			h.fates[c.Number] = computed
		}
	}
}

// alter takes a statement on the table itself.
func (h *history) alter(r *rehearsal.Result) {
	h.now = r.After
	for _, now := range r.After.Columns {
		was, existed := r.Before.Column(now.Number)
		retyped := retypes(r.Statement, now.Name)
		switch {
		case !existed:
			h.fates[now.Number] = fateOfAdded(r, now)
		case now.Generated && (retyped != nil || r.Statement.Has(pg.AlterTableType_AT_SetExpression)):
			h.fates[now.Number] = computed
		case retyped == nil:
		case converts(retyped, was) || h.fates[now.Number] == updated:
			h.fates[now.Number] = computed
		case h.fates[now.Number] > cast:
		case now.Type == was.Type || oneToOne(was.Logical(), now.Logical()):
			h.fates[now.Number] = cast
		default:
			h.fates[now.Number] = computed
		}
	}
}

func fateOfAdded(r *rehearsal.Result, c catalog.Column) fate {
	given := syntax.ConstraintOf(addition(r.Statement, c.Name), pg.ConstrType_CONSTR_DEFAULT).GetRawExpr()
	switch {
	case c.Generated:
		return computed
	case !c.Defaulted && given == nil:
		return empty
	case r.Work != rehearsal.Rewrite || syntax.IsConstant(given):
		return uniform
	}
	return computed
}

// converts reports whether a USING gives a column other values than a cast would.
func converts(retyped *pg.ColumnDef, was catalog.Column) bool {
	using := retyped.RawDefault
	return using != nil && !syntax.IsColumn(using, was.Name, was.Logical().Kind == schema.Int)
}

// oneToOne reports whether a cast gives different values for different ones. With a key whose values
// could meet, the replay of one row would remove another.
func oneToOne(from, to schema.Type) bool {
	unlimitedText := to.Kind == schema.Text && to.Size == 0
	return from.FitsIn(to) ||
		from.Kind == schema.Int && (to.Kind == schema.Int || to.Kind == schema.Decimal || unlimitedText) ||
		from.Kind == schema.UUID && unlimitedText
}

// tables has the histories of one transaction.
type tables struct {
	rehearsal   *rehearsal.Rehearsal
	assumeSmall bool
	histories   map[uint32]*history // by root
	// writes are those to live tables that have no history yet.
	writes map[uint32]write
	sizes  map[uint32]rehearsal.Size
	// unfollowed has where a statement changes a live table in a way that its clone lacks.
	unfollowed map[uint32]string
	keys       keyChanges
	// created are the names of the tables that the transaction makes.
	created []string
}

func newTables(r *rehearsal.Rehearsal, assumeSmall bool) *tables {
	return &tables{
		rehearsal: r, assumeSmall: assumeSmall,
		histories: map[uint32]*history{}, writes: map[uint32]write{}, sizes: map[uint32]rehearsal.Size{}, unfollowed: map[uint32]string{},
		keys: keyChanges{added: map[string]*history{}, dropped: map[string]*history{}},
	}
}

func (t *tables) size(ctx context.Context, live uint32) (size rehearsal.Size, err error) {
	size, measured := t.sizes[live]
	if !measured {
		size, err = t.rehearsal.Measure(ctx, live)
		t.sizes[live] = size
	}
	return size, err
}

func (t *tables) isLarge(ctx context.Context, live uint32) (bool, error) {
	size, err := t.size(ctx, live)
	return size.Bytes > rehearsal.SmallTable && !t.assumeSmall, err
}

// history returns that of a live table which has been cloned, or of the table that it is a partition of.
func (t *tables) history(ctx context.Context, live uint32) (*history, error) {
	tree := t.rehearsal.Clones.Whole(live)
	if h := t.histories[tree.Root().OID]; h != nil {
		return h, nil
	}
	clone, err := t.rehearsal.Clones.Definition(ctx, tree.Root().OID)
	if err != nil {
		return nil, err
	}
	return t.begin(tree, clone), nil
}

// historyOfClone returns nil for a table of the script's.
func (t *tables) historyOfClone(ctx context.Context, clone uint32) (*history, error) {
	live, isLive := t.rehearsal.Clones.Origin(clone)
	if !isLive {
		return nil, nil
	}
	return t.history(ctx, live.OID)
}

func (t *tables) begin(live catalog.Tree, clone catalog.Definition) *history {
	h := &history{live: live, start: clone, now: clone, fates: map[int16]fate{}}
	for _, oid := range live.OIDs() {
		h.apply(t.writes[oid])
	}
	t.histories[h.root()] = h
	return h
}

// record adds a statement that has been rehearsed to its table's history.
func (t *tables) record(ctx context.Context, r *rehearsal.Result) (*history, error) {
	target := r.Table.Root().OID
	isWhole := t.rehearsal.Clones.Whole(target).Root().OID == target
	if isWhole && t.histories[target] == nil {
		t.begin(r.Table, r.Before)
	}
	h, err := t.history(ctx, target)
	if err != nil {
		return nil, err
	}
	if err := t.noteKeys(ctx, r.Before, r.After, t.keys.dropped); err != nil {
		return nil, err
	}
	if isWhole {
		h.alter(r)
	}
	isUnique := func(c *pg.Constraint) bool {
		return c.Contype == pg.ConstrType_CONSTR_PRIMARY || c.Contype == pg.ConstrType_CONSTR_UNIQUE
	}
	h.indexed = h.indexed || r.Statement.Node.GetIndexStmt().GetUnique() || slices.ContainsFunc(r.Statement.Constraints(), isUnique)
	return h, t.noteKeys(ctx, r.After, r.Before, t.keys.added)
}

// write adds DML to a live table's history.
func (t *tables) write(live uint32, w write) {
	if w.deletes { // it may cascade to any parent
		clear(t.keys.dropped)
	}
	for _, h := range t.histories {
		if slices.Contains(h.live.OIDs(), live) {
			h.apply(w)
			if w.inserts { // no dropped key has checked those rows
				maps.DeleteFunc(t.keys.dropped, func(_ string, child *history) bool { return child == h })
			}
			return
		}
	}
	earlier := t.writes[live]
	w.inserts = w.inserts || earlier.inserts
	w.deletes = w.deletes || earlier.deletes
	w.assigned = slices.Compact(slices.Sorted(slices.Values(slices.Concat(w.assigned, earlier.assigned))))
	t.writes[live] = w
}

// checkFollowed refuses to prepare anything for a table whose clone lacks an earlier statement.
func (t *tables) checkFollowed(st syntax.Statement, h *history) error {
	for _, oid := range h.live.OIDs() {
		if origin := t.unfollowed[oid]; origin != "" {
			return movable(st, "instep cannot rehearse what %s does to %s", origin, h.live.Root())
		}
	}
	return nil
}
