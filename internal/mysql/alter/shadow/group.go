// Package shadow makes, fills, compares and drops the shadow tables of a rebuild.
//
// A Table is one shadow, and its methods are DDL or look at the catalog. A Group is the Tables that are
// swapped together. A Session moves one Table's rows, always inside the server.
//
// Three things hold until the swap:
//
//   - A shadow has no foreign keys and no triggers, so nothing that is done to it reaches the user's tables.
//   - The table is read without locks, under READ COMMITTED, so the application never waits for a row.
//   - A write to a shadow commits only while this process has the claim on the run.
package shadow

import (
	"context"
	"fmt"
	"slices"
	"time"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// Group is the shadows that one swap puts in place.
type Group struct {
	DB     *mysql.DB
	Admin  *ddl.Admin
	Job    *migrate.Job
	Specs  spec.Group
	Tables []*Table // one for each of Specs

	claim   *journal.Claim
	advance journal.Advance // the run's position once the swap is done
}

// NewGroup describes the shadows of rebuilds, which need not exist. It sends nothing to the server.
func NewGroup(db *mysql.DB, claim *journal.Claim, job *migrate.Job, advance journal.Advance, specs spec.Group) *Group {
	admin := ddl.NewAdmin(db, claim.Admin, job, ddl.Defaults{
		Schema:   specs[0].Before.Name.Schema,
		TimeZone: specs[0].Settings.TimeZone,
		Unlock:   specs.BridgeLock(),
	})
	g := &Group{DB: db, Admin: admin, Job: job, Specs: specs, claim: claim, advance: advance}
	for _, r := range specs {
		t := &Table{Spec: r, Name: r.Shadow, db: db, admin: admin, group: specs}
		if r.Private != "" {
			t.Name.Schema = r.Private
		}
		g.Tables = append(g.Tables, t)
	}
	return g
}

// String names the source tables for people.
func (g *Group) String() string { return g.Specs.String() }

// Of returns the shadow of a table, or nil.
func (g *Group) Of(source syntax.Name) *Table {
	if i := slices.IndexFunc(g.Tables, func(t *Table) bool { return t.Source() == source }); i >= 0 {
		return g.Tables[i]
	}
	return nil
}

// Each does a step for one table after the other, until it fails.
func (g *Group) Each(ctx context.Context, step func(*Table, context.Context) error) error {
	for _, t := range g.Tables {
		if err := step(t, ctx); err != nil {
			return err
		}
	}
	return nil
}

// Save stores Specs in the journal.
func (g *Group) Save(ctx context.Context) error {
	return g.Job.SaveInFlight(ctx, journal.RebuildsInFlight(g.advance, g.Specs).Encode())
}

// Record changes each of Specs, and saves them.
func (g *Group) Record(ctx context.Context, change func(*spec.Rebuild)) error {
	for _, r := range g.Specs {
		change(r)
	}
	return g.Save(ctx)
}

// CheckClaim fails if the claim on the run has passed to another process.
func (g *Group) CheckClaim(ctx context.Context) error { return g.claim.Check(ctx, g.Admin.Conn) }

// Existing returns the shadows that the server has.
func (g *Group) Existing(ctx context.Context) ([]*Table, error) {
	var existing []*Table
	for _, t := range g.Tables {
		exists, err := t.locate(ctx)
		if err != nil {
			return nil, err
		}
		if exists {
			existing = append(existing, t)
		}
	}
	return existing, nil
}

// Create makes the empty shadows. Each has its statement in alters, or nil if only the names of its checks change.
func (g *Group) Create(ctx context.Context, alters []*syntax.Alter) error {
	for i, t := range g.Tables {
		err := t.create(ctx, g.claim.Session, alters[i], g.Job.Options.DeferIndexes)
		if mysql.Is(err, mysql.ErUnsafeDefault) {
			unsafe := fmt.Errorf("the server refuses this change to %s: %s\n"+
				"  add the column without its default, then set the default, then fill the old rows", t.Source(), mysql.Message(err))
			return mysql.Rewords(unsafe, err)
		}
		if err != nil {
			return fmt.Errorf("cannot create the shadow of %s: %w", t.Source(), err)
		}
	}
	return nil
}

// BuildIndexes builds the indexes that Create has deferred.
func (g *Group) BuildIndexes(ctx context.Context) error {
	for _, t := range g.Tables {
		if err := t.buildIndexes(ctx, max(g.Job.Options.RetryFor, time.Second)); err != nil {
			return err
		}
	}
	return nil
}
