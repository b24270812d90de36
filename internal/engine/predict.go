package engine

import (
	"cmp"
	"slices"

	"instep/internal/migrate"
	"instep/internal/replicate"
	"instep/internal/schema"
)

// Effect is what a schema change makes a copy do. Its values are part of the interface.
type Effect string

// The effects, from the mildest to the gravest.
const (
	EffectNothing  Effect = "nothing"
	EffectMetadata Effect = "metadata"
	EffectUnknown  Effect = "unknown"
	EffectReload   Effect = "reload"
	EffectStops    Effect = "stops"
)

func (e Effect) gravity() int {
	return slices.Index([]Effect{EffectNothing, EffectMetadata, EffectUnknown, EffectReload, EffectStops}, e)
}

// CopyPlan is a copy's part in a plan. Effect is the gravest of its tables'.
type CopyPlan struct {
	Copy   string      `json:"copy"`
	Effect Effect      `json:"effect"`
	Tables []TablePlan `json:"tables"`
}

// TablePlan is what a plan does to one table of a copy.
type TablePlan struct {
	// Table is empty for a statement that may change any.
	Table  string `json:"table"`
	Effect Effect `json:"effect"`
	Rows   int64  `json:"rows,omitempty"` // that are loaded again
	Why    string `json:"why,omitempty"`
}

// Predict says what run will make of the source's steps, for each copy. It returns nil if the source cannot tell.
func (p *Pipeline) Predict(steps []migrate.Step) []CopyPlan {
	if database, err := p.registry.database(p.File.Source.Scheme); err != nil || !database.DescribesChanges {
		return nil
	}
	var plans []CopyPlan
	for _, c := range p.File.Copies {
		rules := p.unbound(c)
		plan := CopyPlan{Copy: c.Name, Effect: EffectNothing, Tables: []TablePlan{}}
		for _, step := range steps {
			for _, change := range step.Changes {
				plan.add(predictTable(rules, step, change))
			}
		}
		plans = append(plans, plan)
	}
	return plans
}

func predictTable(c *replicate.Copy, step migrate.Step, change migrate.Change) TablePlan {
	table := change.Table.String()
	meaning, failure := c.Predict(change.Before, change.After, change.Evidence, change.Problem)
	switch {
	case change.Table == schema.Name{}:
		return TablePlan{Effect: EffectUnknown, Why: "instep cannot see what the statement at " + step.Origin + " does"}
	case change.Before == nil && change.After == nil && c.Tables.Match(change.Table):
		return TablePlan{Table: table, Effect: EffectUnknown, Why: "the statement at " + step.Origin + " cannot be rehearsed"}
	case failure != "":
		return TablePlan{Table: table, Effect: EffectStops, Why: failure}
	case meaning.Effect == schema.Reload:
		return TablePlan{Table: table, Effect: EffectReload, Rows: change.Rows, Why: meaning.Why}
	case meaning.Effect != schema.Same:
		return TablePlan{Table: table, Effect: EffectMetadata}
	}
	return TablePlan{Table: table, Effect: EffectNothing}
}

// add keeps a table's gravest effect. Only the last statement decides whether it can be copied at all.
func (p *CopyPlan) add(t TablePlan) {
	switch i := slices.IndexFunc(p.Tables, func(other TablePlan) bool { return other.Table == t.Table }); {
	case t.Effect == EffectNothing:
		return
	case i < 0:
		p.Tables = append(p.Tables, t)
	case p.Tables[i].Effect == EffectStops || t.Effect.gravity() > p.Tables[i].Effect.gravity():
		p.Tables[i] = t
	}
	gravest := slices.MaxFunc(p.Tables, func(a, b TablePlan) int { return cmp.Compare(a.Effect.gravity(), b.Effect.gravity()) })
	p.Effect = gravest.Effect
}
