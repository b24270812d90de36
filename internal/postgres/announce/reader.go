package announce

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/schema"
)

// Reader interprets descriptions for one copy.
type Reader struct {
	// Version is the server's server_version_num.
	Version int
	// MoneyScale is the digits after the point that money has for the database's users.
	MoneyScale int
	// Publications are those that the copy reads.
	Publications []string
	// OwnPublication says that the only one is instep's, to which instep adds the wanted tables.
	OwnPublication bool
}

// Catalog is some tables as one snapshot has them.
type Catalog struct {
	Snapshot Snapshot
	// Taken is a moment after the snapshot, on the server's clock.
	Taken time.Time
	// TriggerState is as in Message.
	TriggerState string
	Tables       []*Description
	Lineage      Lineage
	// Text is all but the snapshot and its time, for telling whether anything has changed.
	Text string
}

// ReadCatalog describes those of the oids that are tables, with their ids and the reader's publications.
func (r *Reader) ReadCatalog(ctx context.Context, q Querier, oids []uint32) (*Catalog, error) {
	c, err := readCatalog(ctx, q, oids)
	if err != nil {
		return nil, fmt.Errorf("cannot read the source's catalog: %w", err)
	}
	for _, d := range c.Tables {
		r.Narrow(d)
		c.Lineage.Identify(d, c.Snapshot, 0)
	}
	return c, nil
}

func readCatalog(ctx context.Context, q Querier, oids []uint32) (*Catalog, error) {
	c := &Catalog{}
	var snapshot, tables, lineage string
	query := "SELECT pg_current_snapshot()::text, clock_timestamp(), (" + triggerStateSQL + "), (" + describeSQL + ")::text, (" + lineageSQL + ")"
	if err := q.QueryRow(ctx, query, oids, false).Scan(&snapshot, &c.Taken, &c.TriggerState, &tables, &lineage); err != nil {
		return nil, err
	}
	if err := json.Unmarshal([]byte(tables), &c.Tables); err != nil {
		return nil, err
	}
	if err := json.Unmarshal([]byte(lineage), &c.Lineage); err != nil {
		return nil, err
	}
	c.Snapshot = ParseSnapshot(snapshot)
	c.Text = c.TriggerState + tables + lineage
	return c, nil
}

// Narrow leaves a description only the publications that the copy reads.
func (r *Reader) Narrow(d *Description) {
	d.Publications = slices.DeleteFunc(d.Publications, func(m Membership) bool { return !slices.Contains(r.Publications, m.Name) })
}

// Covers reports whether the table is in one of the copy's publications, or instep may add it to one.
func (r *Reader) Covers(d *Description) bool { return d.Published() || r.OwnPublication }

// Table gives the columns that the publications let through.
func (r *Reader) Table(d *Description) *schema.Table {
	t := &schema.Table{ID: d.ID(), Name: d.FullName(), Key: d.Key, LastID: d.LastColumn}
	for _, c := range d.Columns {
		if !d.publishes(c.ID) {
			continue
		}
		t.Columns = append(t.Columns, schema.Column{
			ID: c.ID, Name: c.Name, Type: c.LogicalType(), NotNull: c.NotNull,
			Native: c.Native, Form: c.Form(), Labels: c.Labels, Formula: c.Formula,
			Number: c.number(r.MoneyScale), Unlogged: c.Formula != "" && r.Version < PublishesGenerated,
		})
	}
	return t
}

// Describe gives a table as run would find it on a server of this version. The search_path must be empty.
// The definition has no table if the oid is a partition's, or no table's.
func Describe(ctx context.Context, q Querier, oid uint32, version int) (change.Definition, error) {
	r := &Reader{Version: version, MoneyScale: postgres.PrintedMoneyScale, OwnPublication: true}
	c, err := r.ReadCatalog(ctx, q, []uint32{oid})
	if err != nil || len(c.Tables) == 0 {
		return change.Definition{}, err
	}
	return change.Definition{Table: r.Table(c.Tables[0]), Problem: r.Problem(c.Tables[0])}, nil
}
