package subscribers

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/postgres"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/schema"
)

// table is one of the source's tables and its replicas, as the script has left them so far.
type table struct {
	name     schema.Name
	source   shape
	replicas map[*topology.Node]*replica
	// unmanaged describes a replica of it that instep cannot change, if there is one.
	unmanaged string
	slony     []slonyTable

	dropped bool     // by the script
	isNew   bool     // the current transaction has created it
	added   []string // the columns that the current transaction has added
	rekeyed bool     // the current transaction has given it a primary key or an identity index
}

// shape is a table on one server.
type shape struct {
	Columns []column
	// Identity names the index by which its rows are found, and Key that index's columns.
	Identity    string
	Key         []string
	Full        bool // whole old rows are logged, of it or of a partition
	Partitioned bool
}

type column struct {
	Name     string
	Type     uint32
	Modifier int32
	NotNull  bool
	// Constrained says that something other than NOT NULL might refuse a row that lacks it.
	Constrained bool
}

func (c column) logical() schema.Type { return postgres.TypeOf(c.Type, c.Modifier, false) }

// replica is a table on a subscriber.
type replica struct {
	shape    shape
	link     *topology.Link
	delivery delivery
}

// delivery is how a table gets to a subscriber, over every hop from the source.
type delivery struct {
	Publications []string // those of the last hop
	Listed       bool     // a column list keeps new columns from it
	Partial      bool     // it has only some of the rows
	NoUpdates    bool
	NoDeletes    bool
	Generated    bool // it is sent the values of generated columns
}

func readShape(ctx context.Context, q postgres.Querier, name schema.Name) (s shape, err error) {
	err = q.QueryRow(ctx, familySQL+shapeKeySQL, ident(name)).Scan(&s.Identity, &s.Key, &s.Full, &s.Partitioned)
	if err != nil {
		return s, err
	}
	s.Columns, err = postgres.Rows[column](ctx, q, familySQL+shapeColumnsSQL, ident(name))
	return s, err
}

func (s *shape) column(name string) *column {
	if i := slices.IndexFunc(s.Columns, func(c column) bool { return c.Name == name }); i >= 0 {
		return &s.Columns[i]
	}
	return nil
}

// keyless reports whether the table, or a partition of it, may have nothing by which to send an update.
func (s *shape) keyless() bool { return s.Identity == "" && (!s.Full || s.Partitioned) }

// shapes returns the table on every server that has it.
func (t *table) shapes() []*shape {
	all := []*shape{&t.source}
	for _, r := range t.replicas {
		all = append(all, &r.shape)
	}
	return all
}

func (t *table) anywhere(holds func(*shape) bool) bool { return slices.ContainsFunc(t.shapes(), holds) }

func (t *table) anyReplica(holds func(*replica) bool) bool {
	for _, r := range t.replicas {
		if holds(r) {
			return true
		}
	}
	return false
}

// replicated reports whether the table has any replica, even one that instep cannot change.
func (t *table) replicated() bool { return len(t.replicas) > 0 || t.unmanaged != "" }

// needsSameColumns reports whether some replica needs the very columns and types that the source has: one that
// finds a row by all its values, which an extra or a converted one would never match, or Slony-I's.
func (t *table) needsSameColumns() bool {
	matchesWholeRows := func(r *replica) bool { return r.shape.Identity == "" && !r.delivery.NoUpdates && t.source.Full }
	return len(t.slony) > 0 || t.anyReplica(matchesWholeRows)
}

// isIdentity reports whether some server finds the table's rows by an index.
func (t *table) isIdentity(index string) bool {
	return t.anywhere(func(s *shape) bool { return s.Identity == index })
}

func (t *table) renameColumn(from, to string) {
	for _, s := range t.shapes() {
		if c := s.column(from); c != nil {
			c.Name = to
		}
		if i := slices.Index(s.Key, from); i >= 0 {
			s.Key[i] = to
		}
	}
}

// hasColumnSQL is the condition that the table has a column.
func (t *table) hasColumnSQL(name string) string {
	return fmt.Sprintf("EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass(%s) AND attname = %s)",
		postgres.EscapedLiteral(ident(t.name)), postgres.EscapedLiteral(name))
}

func anyNew(tables []*table) bool {
	return slices.ContainsFunc(tables, func(t *table) bool { return t.isNew })
}

func allNew(tables []*table) bool {
	return !slices.ContainsFunc(tables, func(t *table) bool { return !t.isNew })
}
