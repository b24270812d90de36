package subscribers

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

// Order is what one of the source's transactions takes on its subscribers. It is stored in the journal.
type Order struct {
	ID string `json:"id"`
	// Shares are in the order of the fleet.
	Shares []Share `json:"shares"`
	// Rewritten replaces statements of the source's, by their places, to fix the value of a default.
	Rewritten map[int]string `json:"rewritten,omitempty"`
	// Opening begins the source's transaction.
	Opening []string `json:"opening,omitempty"`
	// Signals are the places of the statements after which the source signals.
	Signals []int `json:"signals,omitempty"`
	// Writes says that the transaction writes rows too.
	Writes bool `json:"writes,omitempty"`
	// Resend are sent again after the source's commit.
	Resend []Resend `json:"resend,omitempty"`
}

// Share is one subscriber's part in an order.
type Share struct {
	Server string   `json:"server"`
	Before []string `json:"before,omitempty"`
	// Undo takes back what can be of Before, if the source then fails. Stays is the rest, which is harmless.
	Undo  []Undo   `json:"undo,omitempty"`
	Stays []string `json:"stays,omitempty"`
	// At has a group of statements for each signal. Signal is the link that brings them, by one of the Outlets.
	At      [][]string `json:"at,omitempty"`
	Signal  string     `json:"signal,omitempty"`
	Outlets []string   `json:"outlets,omitempty"`
	Adopt   []Adoption `json:"adopt,omitempty"`
	After   []string   `json:"after,omitempty"`
}

// Undo is a statement, and the condition on which it is needed.
type Undo struct {
	SQL string `json:"sql"`
	If  string `json:"if"`
}

// class says when a subscriber must make a change.
type class int

const (
	whenever class = iota // rows are accepted or refused as before
	before
	at
	after
)

// item is a statement of the source's, or a clause of one, or what such a clause implies.
type item struct {
	place int
	class class
	// tables are those whose rows it bears on, and subject the column, if it is only one.
	tables  []*table
	subject string
	// models are the tables that it takes its shape from: a partition's parent, the table after LIKE.
	models []*table
	// statement is the source's. On each subscriber it becomes a clause of that ALTER TABLE, or other SQL.
	statement syntax.Statement
	on        map[*Node]piece
	settings  []string // the values of those that are pinned
	// tolerable says that a replica goes on working without it, whatever its class.
	tolerable bool
	// deferred says that it must wait for rows that the source sends after its commit.
	deferred bool
	// preliminary says that it only prepares for another, and is not needed in the stream.
	preliminary bool
	// adds says that it adds a column, whose place depends on those added before it.
	adds bool
	// parent is the new table that its foreign key refers to, whose rows a subscriber copies after the commit.
	parent *table
}

type piece struct {
	clause *pg.AlterTableCmd
	sql    string
	undo   *Undo
}

// Orderer follows a script, and works out the Order of each of its transactions.
type Orderer struct {
	fleet *Fleet
	// stage is a transaction on the source that has had the script's settings, and made its types.
	stage  postgres.Querier
	script Script

	tables map[schema.Name]*table
	named  []*table // those that the script has made or renamed
	// made are the names of the other objects that the script has made on each subscriber.
	made   map[*Node][]string
	timely map[*Link]bool

	// These are of the transaction in hand.
	order   *Order
	place   int
	current syntax.Statement
	clauses []*pg.AlterTableCmd // of the current statement, once it has been rewritten
	items   []*item
	resends []resending
	writes  []int // the places of its DML
	adopt   map[*Link]*Adoption
	notes   []string
	// joining are the new tables that instep will publish, and doomed the partitions that it must also drop.
	joining []joining
	doomed  []doomed
}

// Script is what an Orderer needs to know of the whole.
type Script struct {
	Statements []syntax.Statement
	// Wanted says whether a new table may be published unasked.
	Wanted func(schema.Name) bool
	MaxLag time.Duration
}

// NewOrderer starts at the present state of the servers.
func NewOrderer(fleet *Fleet, stage postgres.Querier, script Script) *Orderer {
	o := &Orderer{fleet: fleet, stage: stage, script: script, tables: map[schema.Name]*table{}, made: map[*Node][]string{}, timely: map[*Link]bool{}}
	o.reset()
	return o
}

func (o *Orderer) reset() {
	o.order = &Order{ID: strings.ToLower(rand.Text()[:12]), Rewritten: map[int]string{}}
	o.place = -1
	o.items = nil
	o.resends = nil
	o.writes = nil
	o.adopt = map[*Link]*Adoption{}
	o.joining, o.doomed = nil, nil
	for _, t := range slices.AppendSeq(slices.Clone(o.named), maps.Values(o.tables)) {
		t.fresh, t.rekeyed = false, false
	}
}

// Add takes the transaction's next statement, before the stage has had it. It returns notes for the user.
func (o *Orderer) Add(ctx context.Context, st syntax.Statement) ([]string, error) {
	o.place++
	o.current = st
	o.clauses = nil
	o.notes = nil
	known := len(o.items)
	if err := o.classify(ctx, st); err != nil {
		return nil, err
	}
	var settings []string
	for _, it := range o.items[known:] {
		if err := o.checkExposure(it); err != nil {
			return nil, err
		}
		if settings == nil && len(it.on) > 0 {
			err := o.stage.QueryRow(ctx, `SELECT array_agg(CASE name WHEN 'search_path' THEN array_to_string(ARRAY(SELECT quote_ident(unnest(current_schemas(false)))), ', ')
				ELSE current_setting(name) END ORDER BY n) FROM unnest($1::text[]) WITH ORDINALITY s (name, n)`, pinned).Scan(&settings)
			if err != nil {
				return nil, err
			}
		}
		it.settings = settings
	}
	return o.notes, nil
}

func (o *Orderer) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(o.notes, text) {
		o.notes = append(o.notes, text)
	}
}

func (o *Orderer) checkExposure(it *item) error {
	for _, t := range it.tables {
		if t.exposure == "" {
			continue
		}
		if !it.tolerable && (it.class == before || it.class == at) {
			return fmt.Errorf("this change could stop a replica: %s", t.exposure)
		}
		o.note("a replica will go on without this change: %s", t.exposure)
	}
	return nil
}

// add records an item of the current statement. Anything that concerns only new tables is done
// first: their rows are copied once the transaction is over. But a subscriber stops even at a row
// that it would discard, if it lacks the table or a column, so a name must outlast the rows that use it.
func (o *Orderer) add(c class, tables ...*table) *item {
	it := &item{place: o.place, class: c, tables: tables, statement: o.current, on: map[*Node]piece{}}
	withdraws := o.current.Renames() || o.current.Node.GetDropStmt().GetRemoveType() == pg.ObjectType_OBJECT_TABLE || o.current.Has(pg.AlterTableType_AT_DropColumn)
	if len(tables) > 0 && !slices.ContainsFunc(tables, func(t *table) bool { return !t.fresh }) && (!withdraws || len(o.writes) == 0) {
		it.class = before
	}
	o.items = append(o.items, it)
	return it
}

// Finish ends a transaction. It returns nil if the subscribers have nothing to do.
func (o *Orderer) Finish(ctx context.Context) (*Order, error) {
	defer o.reset()
	o.items = slices.DeleteFunc(o.items, func(it *item) bool { return len(it.on) == 0 })
	o.order.Writes = len(o.writes) > 0
	if err := cmp.Or(o.arrange(), o.settleResends(), o.checkDoomed()); err != nil {
		return nil, err
	}
	o.settleJoining()
	for _, n := range o.fleet.Subscribers {
		share, err := o.share(ctx, n)
		if err != nil {
			return nil, err
		}
		if share.Before != nil || share.Signal != "" || share.Adopt != nil || share.After != nil {
			o.order.Shares = append(o.order.Shares, share)
		}
	}
	if len(o.order.Shares)+len(o.order.Opening) == 0 {
		return nil, nil
	}
	return o.order, o.checkLags(ctx)
}

func (o *Orderer) checkLags(ctx context.Context) error {
	for _, s := range o.order.Shares {
		for _, l := range o.fleet.Node(s.Server).In {
			if !o.timely[l] {
				if err := l.checkLag(ctx, o.script.MaxLag); err != nil {
					return err
				}
				o.timely[l] = true
			}
		}
	}
	return nil
}
