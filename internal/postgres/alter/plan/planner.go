// Package plan is the third stage of an apply. It decides how a transaction runs online and in one commit.
// A parse.Transaction goes in, and a Transaction comes out, with the recipes for its slow work.
//
// A statement is slow if as written it would hold its locks while the server goes through a large table.
// That work is done before the commit, in one of two ways. An index or a constraint over columns that the
// transaction has not changed is made on the table itself, as a Concurrent. Anything else takes a Rebuild:
// a shadow whose rows are the statements applied in turn to the table's rows.
//
// A transaction with slow work is rehearsed twice, since a recipe depends on later statements too.
//
//   - The survey (survey.go) says what each statement does, and keeps each table's history.
//   - The layout (layout.go) is worked out from that: which tables get a shadow, and which statements those absorb.
//   - The design (design.go) rehearses again, and writes the recipes.
//
// The commit then runs the statements in order. Outside the span of statements that a shadow absorbs, the
// catalog is what it would be in the plain transaction. Recipes are plain data, which the journal stores
// and packages concurrent and shadow carry out. Nothing here changes the database.
package plan

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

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
	Rebuild bool
	// AllowBlocking has a transaction that cannot be online run as written.
	AllowBlocking bool
	KeepOld       bool
	LockTimeout   time.Duration
	// AssumeSmall takes every table as small, whatever its size.
	AssumeSmall bool
	// InStream is for a subscriber's transaction that the stream commits. A shadow absorbs every UPDATE and DELETE, as
	// the source's has: run as written, it would send its rows to the next subscriber, which makes the same change
	// itself. With Rebuild, a unique index takes a shadow too.
	InStream bool
	// Subscribers is nil if the server has none.
	Subscribers Subscribers
}

// Subscribers are told of a transaction while it is planned.
type Subscribers interface {
	// Add is given each statement before the rehearsal is, and returns notes for its step.
	Add(context.Context, syntax.Statement) ([]string, error)
	// CheckAbsorbed fails if they cannot repeat the DML at a place, whose rows they would not be sent.
	CheckAbsorbed(place int) error
}

// Planner plans a script's transactions on one server, in order.
type Planner struct {
	// Rehearsal has had the statements that have been planned.
	Rehearsal *rehearsal.Rehearsal

	node          *topology.Node
	serverVersion int
	hasPlanned    bool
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

// Plan decides how the script's next transaction runs.
func (p *Planner) Plan(ctx context.Context, t parse.Transaction, opts Options) (*Transaction, error) {
	opts.AllowBlocking = opts.AllowBlocking || t.AllowBlocking
	// After a skipped statement the plan is only provisional. It is made again when its turn comes.
	provisional := p.Rehearsal.Inexact()
	p.Rehearsal.Expect(alteredNames(t))

	isFirst := !p.hasPlanned
	p.hasPlanned = true

	var findings []*finding
	var spans *layout
	var refusal error
	needsNothing, err := p.Rehearsal.Tentatively(ctx, func() (keep bool, err error) {
		findings, err = p.survey(ctx, t, opts)
		if err != nil || provisional && slices.ContainsFunc(findings, (*finding).isUndecided) {
			return true, err
		}
		spans, refusal = arrange(findings, opts)
		return spans == nil || !spans.prepares, nil
	})
	if err != nil {
		return nil, err
	}
	if !needsNothing {
		var planned *Transaction
		_, refusal = p.Rehearsal.Tentatively(ctx, func() (keep bool, err error) {
			planned, err = p.design(ctx, t, findings, spans, opts)
			return true, err
		})
		if refusal == nil {
			return planned, nil
		}
	}

	if cause, _ := errors.AsType[NotOnline](refusal); cause.MayPass && !isFirst {
		for _, f := range findings {
			if f.slow || f.dml.bulk {
				f.postpone(refusal)
			}
		}
		refusal = nil
	}
	planned, err := asWritten(t, findings, opts, refusal)
	if err != nil || needsNothing {
		return planned, err
	}
	opts.Subscribers = nil
	_, err = p.survey(ctx, t, opts) // for the transactions that follow
	return planned, err
}

func alteredNames(t parse.Transaction) (names []string) {
	for _, st := range t.Statements {
		if table := st.Altered(); table != nil {
			names = append(names, table.Relname)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// survey rehearses a transaction, and tells the subscribers of it.
func (p *Planner) survey(ctx context.Context, t parse.Transaction, opts Options) (findings []*finding, err error) {
	s := p.newSurveyor(t, opts, nil)
	for place, st := range t.Statements {
		var notes []string
		if opts.Subscribers != nil {
			notes, err = opts.Subscribers.Add(ctx, st)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", st.Origin, err)
			}
		}
		f, err := s.take(ctx, place)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", st.Origin, err)
		}
		f.step.Notes = append(f.step.Notes, notes...)
		findings = append(findings, f)
	}
	return findings, nil
}

// asWritten is the plan in which nothing is prepared. After a refusal, that takes --allow-blocking, unless
// the transaction holds no lock on a table for long even so.
func asWritten(t parse.Transaction, findings []*finding, opts Options, refusal error) (*Transaction, error) {
	if refusal != nil {
		_, isNotOnline := errors.AsType[NotOnline](refusal)
		allowed := opts.AllowBlocking && !t.Statements[0].Concurrently() || !mustPrepare(findings, opts)
		if !isNotOnline || !allowed {
			return nil, refusal
		}
	}
	planned := &Transaction{Written: t, FirstSlow: -1}
	for _, f := range findings {
		if refusal != nil && (f.slow || f.isUndecided()) {
			f.runBlocking()
		}
		planned.Steps = append(planned.Steps, f.step)
	}
	planned.finish()
	return planned, nil
}
