// Package plan is the third stage of an apply. It classifies each statement by what its rehearsal showed.
// A parse.Transaction goes in, and a Transaction with one Decision for each statement comes out.
//
// A statement is slow if as written it would hold its locks while the server goes through a large table.
// Its decision then has a recipe for doing that work beforehand: a Concurrent or a Rebuild. Recipes are
// plain data, which the journal stores and packages concurrent and shadow carry out.
//
// Each statement is decided by itself. Which statements can share one commit is a separate question,
// and atomic.go alone answers it. Nothing here changes the database.
package plan

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
)

// Config is the server that a planner works on.
type Config struct {
	Server *session.Server
	Node   *topology.Node
	// Settings are the script's SETs before the first transaction that is planned.
	Settings []string
	// IdleLimit and Predict are as in rehearsal.Config.
	IdleLimit time.Duration
	Predict   bool
}

// Options are the choices for one transaction.
type Options struct {
	// Rebuild asks for a shadow even where a cheaper way exists.
	Rebuild     bool
	LockTimeout time.Duration
	// AssumeSmall takes every table as small, whatever its size.
	AssumeSmall bool
	// Annotate, if not nil, is given each statement before the rehearsal is, and returns notes for its step.
	Annotate func(context.Context, syntax.Statement) ([]string, error)
}

// Planner plans a script's transactions on one server, in order.
type Planner struct {
	// Rehearsal has had the statements that have been planned.
	Rehearsal *rehearsal.Rehearsal

	node          *topology.Node
	serverVersion int
}

// Open starts from the database as it is now.
func Open(ctx context.Context, config Config) (*Planner, error) {
	conn, err := config.Server.Connect(ctx, config.Settings)
	if err != nil {
		return nil, err
	}
	r, err := rehearsal.Open(ctx, conn, rehearsal.Config{
		ID:            strings.ToLower(rand.Text()),
		ServerVersion: config.Server.Version,
		IdleLimit:     config.IdleLimit,
		Predict:       config.Predict,
	})
	if err != nil {
		session.Close(conn)
		return nil, err
	}
	return &Planner{Rehearsal: r, node: config.Node, serverVersion: config.Server.Version}, nil
}

// Close returns once the rehearsal's locks are free.
func (p *Planner) Close(ctx context.Context) { p.Rehearsal.Close(ctx) }

// Plan decides each statement of the script's next transaction.
func (p *Planner) Plan(ctx context.Context, t parse.Transaction, opts Options) (*Transaction, error) {
	planned := &Transaction{Written: t, provisional: p.Rehearsal.Inexact()}
	for _, st := range t.Statements {
		if err := p.Rehearsal.KeepAlive(ctx); err != nil {
			return nil, err
		}
		notes, err := annotate(ctx, st, opts)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", st.Origin, err)
		}
		d, err := p.decide(ctx, st, t.ScriptDigest, opts)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", st.Origin, err)
		}
		planned.add(d, notes)
	}
	planned.Decisions[len(planned.Decisions)-1].Step.Commits = t.Changes()
	return planned, nil
}

func annotate(ctx context.Context, st syntax.Statement, opts Options) ([]string, error) {
	if opts.Annotate == nil {
		return nil, nil
	}
	return opts.Annotate(ctx, st)
}

// decide finds a statement's table, and has the statement rehearsed if that is a live one.
func (p *Planner) decide(ctx context.Context, st syntax.Statement, scriptDigest string, opts Options) (Decision, error) {
	target, err := p.Rehearsal.Next(ctx, st)
	if err != nil {
		return Decision{}, err
	}
	d := asWritten(st, target, opts)
	if target.Kind == rehearsal.UnknownTable && p.Rehearsal.Inexact() && mayBeSlow(st) {
		d.postpone()
	}
	if target.Kind != rehearsal.LiveTable {
		return d, nil
	}
	err = p.Rehearsal.Try(ctx, st, target, func() error { return p.decideOnClone(ctx, &d, target, scriptDigest, opts) })
	if err != nil {
		return p.afterFailure(d, opts, err)
	}
	return d, nil
}

// decideOnClone rehearses a statement, classifies it, and gives it a recipe if it needs one. With an
// error, the decision shows how far that had come.
func (p *Planner) decideOnClone(ctx context.Context, d *Decision, target rehearsal.Target, scriptDigest string, opts Options) error {
	result, err := p.Rehearsal.Run(ctx, d.Statement, target, opts.Rebuild)
	if err != nil {
		return err
	}
	needs := d.classify(result, opts)
	if needs == noRecipe {
		return nil
	}
	if needs == anyRecipe {
		recipe, err := p.designConcurrent(ctx, result, scriptDigest)
		if err != nil || recipe != nil {
			d.useConcurrent(recipe, opts)
			return err
		}
	}
	d.useRebuild(target, opts)
	recipe, err := DesignRebuild(ctx, p.Rehearsal, result, p.node)
	if err != nil {
		return err
	}
	d.Step.Changes, err = p.Rehearsal.ChangesOfRebuild(ctx, result, recipe.Values)
	return err
}

// afterFailure decides a statement whose rehearsal or recipe has failed. A refusal is final only in an exact rehearsal.
func (p *Planner) afterFailure(d Decision, opts Options, failure error) (Decision, error) {
	_, refused := errors.AsType[rehearsal.Refusal](failure)
	exact := !p.Rehearsal.Inexact()
	switch {
	case postgres.Code(failure) != "" && postgres.Passing(failure):
		return d, failure
	case exact && (refused || d.Step.Method == migrate.Rebuild):
		return d, failure
	case d.small(opts) || !mayBeSlow(d.Statement): // it is brief whatever it does, and the server will judge it
		p.Rehearsal.Skip()
		return d, nil
	case refused:
		d.postpone()
		return d, nil
	}
	return d, failure
}
