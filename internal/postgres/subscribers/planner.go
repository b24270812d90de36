package subscribers

import (
	"context"
	"time"

	"instep/internal/postgres"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
)

// Planner follows a script, and works out the Plan of each of its transactions.
type Planner struct {
	topology  *topology.Topology
	rehearsal rehearsal
	catalog   *catalog
	tx        *transaction // the one that is being added
	maxLag    time.Duration
	// lagChecked are the links that have been seen to lag by less than maxLag.
	lagChecked map[*topology.Link]bool
}

// NewPlanner starts at the present state of the servers. The querier is a transaction on the source in
// which the caller rehearses the script: it gets the script's settings and makes its types.
func NewPlanner(top *topology.Topology, q postgres.Querier, script Script) *Planner {
	return &Planner{
		topology:   top,
		rehearsal:  rehearsal{q},
		catalog:    newCatalog(top, rehearsal{q}, script),
		tx:         newTransaction(),
		maxLag:     script.MaxLag,
		lagChecked: map[*topology.Link]bool{},
	}
}

// Add takes the transaction's next statement, before the rehearsal has had it. It returns notes for the user.
// After an error the planner is of no further use.
func (p *Planner) Add(ctx context.Context, parsed syntax.Statement) ([]string, error) {
	s := &statement{parsed: parsed, place: p.tx.length, topology: p.topology, rehearsal: p.rehearsal, catalog: p.catalog, tx: p.tx}
	p.tx.length++
	if err := s.classify(ctx); err != nil {
		return nil, err
	}
	var settings []string
	for _, it := range s.items {
		if err := s.checkUnmanaged(it); err != nil {
			return nil, err
		}
		if settings == nil && len(it.on) > 0 {
			var err error
			settings, err = p.rehearsal.settings(ctx)
			if err != nil {
				return nil, err
			}
		}
		it.settings = settings
	}
	p.tx.items = append(p.tx.items, s.items...)
	return s.notes, nil
}

// CheckAbsorbed fails if the subscribers cannot repeat the DML at a place.
func (p *Planner) CheckAbsorbed(place int) error {
	if r := p.tx.repeats[place]; r != nil {
		return r.obstacle
	}
	return nil
}

// Finish ends a transaction. It takes the places of the DML that the source's shadows absorb. It returns
// nil if the subscribers have nothing to do.
func (p *Planner) Finish(ctx context.Context, absorbed []int) (*Plan, error) {
	p.tx.repeatAbsorbed(absorbed)
	plan, err := p.tx.finish(ctx, p.topology.Subscribers)
	p.tx = newTransaction()
	p.catalog.commit()
	if err != nil || len(plan.Subscribers)+len(plan.Opening) == 0 {
		return nil, err
	}
	return plan, p.checkLags(ctx, plan)
}

func (p *Planner) checkLags(ctx context.Context, plan *Plan) error {
	for _, s := range plan.Subscribers {
		for _, l := range p.topology.Node(s.Server).In {
			if p.lagChecked[l] {
				continue
			}
			if err := l.CheckLag(ctx, p.maxLag); err != nil {
				return err
			}
			p.lagChecked[l] = true
		}
	}
	return nil
}
