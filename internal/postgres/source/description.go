package source

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/schema"
)

// description is a table as describe.sql gives it.
type description struct {
	OID          uint32            `json:"oid"`
	Schema       string            `json:"schema"`
	Name         string            `json:"name"`
	Partitioned  bool              `json:"partitioned,omitempty"`
	LastColumn   schema.ColumnID   `json:"last_column"`
	Key          []schema.ColumnID `json:"key,omitempty"`
	Leaves       []leaf            `json:"leaves"`
	Unfit        string            `json:"unfit,omitempty"`
	Columns      []attribute       `json:"columns"`
	Publications []membership      `json:"publications,omitempty"`
	// Origin is the oid of its first ancestor, if apply has rebuilt it. See lineage.
	Origin  uint32 `json:"origin,omitempty"`
	Revived bool   `json:"revived,omitempty"`
}

type leaf struct {
	OID  uint32 `json:"oid"`
	File uint32 `json:"file"`
	// Attached changes when a partition is detached and attached again.
	Attached string `json:"attached,omitempty"`
	// Identity names the columns of an old row that are logged, unless all are.
	Identity []string `json:"identity,omitempty"`
	Empty    bool     `json:"empty,omitempty"`
}

type attribute struct {
	ID           schema.ColumnID   `json:"id"`
	Name         string            `json:"name"`
	NotNull      bool              `json:"not_null,omitempty"`
	Type         uint32            `json:"type"`
	Modifier     int32             `json:"modifier"`
	Native       string            `json:"native"`
	Xmin         string            `json:"xmin"`
	HasMissing   bool              `json:"has_missing,omitempty"`
	Base         uint32            `json:"base"`
	BaseModifier int32             `json:"base_modifier"`
	Dimensions   int               `json:"dimensions,omitempty"`
	Delimiter    string            `json:"delimiter"`
	Formula      string            `json:"formula,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	Fields       string            `json:"fields,omitempty"`
	Missing      *string           `json:"missing,omitempty"`
}

type membership struct {
	Name string `json:"name"`
	// Entry changes when the table is taken out and put back, and Xmin when the publication is altered.
	Entry         uint32            `json:"entry"`
	Xmin          string            `json:"xmin"`
	Listed        bool              `json:"listed,omitempty"`
	Columns       []schema.ColumnID `json:"columns,omitempty"`
	Filter        string            `json:"filter,omitempty"`
	ViaRoot       bool              `json:"via_root,omitempty"`
	AllOperations bool              `json:"all_operations"`
	InPart        bool              `json:"in_part,omitempty"`
}

func tableID(oid uint32) schema.TableID { return schema.TableID(strconv.FormatUint(uint64(oid), 10)) }

func (d *description) tableID() schema.TableID {
	if d.Revived {
		return revivedPrefix + tableID(d.OID)
	}
	return tableID(cmp.Or(d.Origin, d.OID))
}

func (d *description) name() schema.Name { return schema.Name{Schema: d.Schema, Table: d.Name} }

// relation is the table as a query's FROM names it. A table's children by inheritance are tables of their own.
func (d *description) relation() string {
	if d.Partitioned {
		return postgres.Ident(d.Schema, d.Name)
	}
	return "ONLY " + postgres.Ident(d.Schema, d.Name)
}

func (d *description) attribute(id schema.ColumnID) *attribute {
	if i := slices.IndexFunc(d.Columns, func(a attribute) bool { return a.ID == id }); i >= 0 {
		return &d.Columns[i]
	}
	return nil
}

func (a *attribute) logicalType() schema.Type {
	if a.Dimensions > 1 || a.Dimensions == 1 && a.Delimiter != "," {
		return schema.Type{Kind: schema.Printed}
	}
	return postgres.TypeOf(a.Base, a.BaseModifier, a.Dimensions == 1)
}

func (a *attribute) number(moneyScale int) schema.Type {
	if a.Dimensions > 1 {
		return schema.Type{}
	}
	return postgres.NumberOf(a.Base, a.BaseModifier, a.Dimensions == 1, moneyScale)
}

func (a *attribute) form() string {
	return strings.TrimSpace(fmt.Sprintf("%d %d %d %s", a.Base, a.BaseModifier, a.Dimensions, a.Fields))
}

// narrow leaves only the publications that the copy reads.
func (d *description) narrow(publications []string) {
	d.Publications = slices.DeleteFunc(d.Publications, func(m membership) bool { return !slices.Contains(publications, m.Name) })
}

func (d *description) published() bool { return len(d.Publications) > 0 }

func (d *description) listed(id schema.ColumnID) bool {
	return !d.published() || d.Publications[0].Columns == nil || slices.Contains(d.Publications[0].Columns, id)
}

// table gives the columns that the publications let through.
func (s *Source) table(d *description) *schema.Table {
	t := &schema.Table{ID: d.tableID(), Name: d.name(), Key: d.Key, LastID: d.LastColumn}
	for _, a := range d.Columns {
		if d.listed(a.ID) {
			t.Columns = append(t.Columns, schema.Column{
				ID: a.ID, Name: a.Name, Type: a.logicalType(), NotNull: a.NotNull, Native: a.Native, Form: a.form(), Labels: a.Labels, Formula: a.Formula,
				Number: a.number(s.moneyScale), Unlogged: a.Formula != "" && s.version < logsGenerated,
			})
		}
	}
	return t
}

// logsGenerated is the first version that can publish generated columns.
const logsGenerated = 180000

// problem says why the table's changes cannot be followed, whichever publication it is in.
func (s *Source) problem(d *description) string {
	const orLeaveOut = `, or leave it out with "!%s" in tables`
	leaveOut := fmt.Sprintf(orLeaveOut, d.name())
	switch reason, relation, _ := strings.Cut(d.Unfit, " "); reason {
	case "unlogged":
		if slices.ContainsFunc(d.Leaves, func(l leaf) bool { return l.File == 0 }) { // only a foreign table has no file
			return "one of its partitions is a foreign table, so the WAL has none of its changes; detach that" + leaveOut
		}
		return relation + " is unlogged, so the WAL has none of its changes; run ALTER TABLE " + relation + " SET LOGGED" + leaveOut
	case "keyless":
		orFull := ", or run ALTER TABLE " + relation + " REPLICA IDENTITY FULL"
		if slices.ContainsFunc(d.Columns, func(a attribute) bool { return a.Formula != "" }) {
			orFull = "" // a generated column may have to be read by key
		}
		return relation + " has no key that Postgres logs, so publishing it would make its UPDATEs fail; give it a primary key that is not deferrable " +
			"and REPLICA IDENTITY DEFAULT" + orFull + leaveOut
	case "virtual":
		return relation + " has REPLICA IDENTITY FULL and a virtual column, so publishing it would make its UPDATEs fail; " +
			"give it a primary key and REPLICA IDENTITY DEFAULT" + leaveOut
	}
	for _, l := range d.Leaves {
		if l.Identity != nil && (len(d.Key) == 0 || slices.ContainsFunc(d.Key, func(id schema.ColumnID) bool { return !slices.Contains(l.Identity, d.attribute(id).Name) })) {
			return "its partitions do not all log a key of the whole table; give it a primary key, or each partition REPLICA IDENTITY FULL" + leaveOut
		}
	}
	for _, id := range d.Key {
		if a := d.attribute(id); a.Formula != "" && s.version < logsGenerated {
			return "column " + a.Name + " of its key is generated, and Postgres before 18 does not publish such columns; choose another replica identity" + leaveOut
		} else if !d.listed(id) {
			return "publication " + d.Publications[0].Name + " leaves out column " + a.Name + " of its key; add that to the list"
		}
	}
	for _, m := range d.Publications {
		switch {
		case !m.AllOperations:
			return "publication " + m.Name + " does not publish all of insert, update, delete and truncate; alter it so that it does"
		case m.InPart:
			return "publication " + m.Name + " lists its partitions; publish the partitioned table itself"
		case !slices.Equal(m.Columns, d.Publications[0].Columns):
			return "publications " + d.Publications[0].Name + " and " + m.Name + " list different columns of it; make the lists the same"
		}
	}
	if !d.published() && !s.ownPublication() {
		return "it is no longer in a publication that the pipeline names; add it again" + leaveOut
	}
	return ""
}

// catalog is the wanted tables as one snapshot has them.
type catalog struct {
	snapshot visibility
	taken    time.Time // after the snapshot
	watch    string
	tables   []*description
	lineage  lineage
	text     string // all but the snapshot, for telling whether anything has changed
}

func (s *Source) describe(ctx context.Context, q querier, oids []uint32) (*catalog, error) {
	c := &catalog{}
	var snapshot, swaps string
	err := q.QueryRow(ctx, "SELECT pg_current_snapshot()::text, clock_timestamp(), ("+watchSQL+"), ("+describeSQL+")::text, ("+lineageSQL+")", oids, false).Scan(&snapshot, &c.taken, &c.watch, &c.text, &swaps)
	if err == nil {
		err = cmp.Or(json.Unmarshal([]byte(c.text), &c.tables), json.Unmarshal([]byte(swaps), &c.lineage))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the source's catalog: %w", err)
	}
	c.snapshot, c.text = parseVisibility(snapshot), c.watch+c.text+swaps
	for _, d := range c.tables {
		d.narrow(s.publications())
		c.lineage.identify(d, c.snapshot)
	}
	return c, nil
}

// survey describes the tables that the patterns match.
func (s *Source) survey(ctx context.Context) (c *catalog, err error) {
	err = pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, `SELECT c.oid, n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
			WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.oid >= 16384`) // ForEachRow has the error
		var oid uint32
		var name schema.Name
		oids := []uint32{}
		_, err := pgx.ForEachRow(rows, []any{&oid, &name.Schema, &name.Table}, func() error {
			if s.wants(name) {
				oids = append(oids, oid)
			}
			return nil
		})
		if err == nil {
			c, err = s.describe(ctx, tx, oids)
		}
		return err
	})
	return c, err
}

func (s *Source) wants(name schema.Name) bool {
	ours := name.Schema == postgres.JournalSchema || strings.HasPrefix(name.Schema, postgres.WorkPrefix) || strings.HasPrefix(name.Schema, postgres.CopyPrefix)
	return name.Schema != "information_schema" && !ours && s.Patterns.Match(name)
}

// Tables implements replicate.Source.
func (s *Source) Tables(ctx context.Context) ([]change.Definition, error) {
	c, err := s.survey(ctx)
	if err != nil {
		return nil, err
	}
	var tables []change.Definition
	for _, d := range c.tables {
		if d.published() || s.ownPublication() {
			tables = append(tables, change.Definition{Table: s.table(d), Problem: s.problem(d)})
		}
	}
	return tables, nil
}

// Describe gives a table as run would find it on a server of this version. The search_path must be empty.
func Describe(ctx context.Context, q postgres.Querier, oid uint32, version int) (change.Definition, error) {
	s := &Source{version: version, moneyScale: postgres.PrintedMoneyScale}
	c, err := s.describe(ctx, q, []uint32{oid})
	if err != nil || len(c.tables) == 0 {
		return change.Definition{}, err
	}
	return change.Definition{Table: s.table(c.tables[0]), Problem: s.problem(c.tables[0])}, nil
}
