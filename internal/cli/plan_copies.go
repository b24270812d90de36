package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"instep/internal/config"
	"instep/internal/migrate"
	"instep/internal/replicate"
	"instep/internal/schema"
)

// copyEffect is what a change makes a copy do. Its values are part of the interface.
type copyEffect string

const (
	copyNothing  copyEffect = "nothing"
	copyMetadata copyEffect = "metadata"
	copyUnknown  copyEffect = "unknown"
	copyReload   copyEffect = "reload"
	copyStops    copyEffect = "stops"
)

func (e copyEffect) gravity() int {
	return slices.Index([]copyEffect{copyNothing, copyMetadata, copyUnknown, copyReload, copyStops}, e)
}

// copyPlan is a copy's part in a plan. Effect is the gravest of its tables'.
type copyPlan struct {
	Copy   string      `json:"copy"`
	Effect copyEffect  `json:"effect"`
	Tables []tablePlan `json:"tables"`
}

type tablePlan struct {
	// Table is empty for a statement that may change any.
	Table  string     `json:"table"`
	Effect copyEffect `json:"effect"`
	Rows   int64      `json:"rows,omitempty"` // that are loaded again
	Why    string     `json:"why,omitempty"`
}

// planCopies says what run will make of the source's steps, for each copy of a pipeline.
func planCopies(p *config.Pipeline, steps []migrate.Step) (plans []copyPlan) {
	if !foresees(p) {
		return nil
	}
	for _, c := range p.Copies {
		follower, plan := copyOf(p, c), copyPlan{Copy: c.Name, Effect: copyNothing, Tables: []tablePlan{}}
		for _, step := range steps {
			for _, change := range step.Changes {
				plan.add(planTable(follower, step, change))
			}
		}
		plans = append(plans, plan)
	}
	return plans
}

// foresees reports whether the pipeline's source can tell what its stream will carry.
func foresees(p *config.Pipeline) bool { return len(p.Copies) > 0 && p.Source.Scheme != "mysql" }

func planTable(c *replicate.Copy, step migrate.Step, change migrate.Change) tablePlan {
	t := tablePlan{Table: change.Table.String(), Effect: copyNothing}
	meaning, failure := c.Foresee(change.Before, change.After, change.Evidence, change.Problem)
	switch {
	case change.Table == schema.Name{}:
		t = tablePlan{Effect: copyUnknown, Why: "instep cannot see what the statement at " + step.Origin + " does"}
	case change.Before == nil && change.After == nil && c.Tables.Match(change.Table):
		t.Effect, t.Why = copyUnknown, "the statement at "+step.Origin+" cannot be rehearsed"
	case failure != "":
		t.Effect, t.Why = copyStops, failure
	case meaning.Effect == schema.Reload:
		t.Effect = copyReload
		t.Rows = change.Rows
		t.Why = meaning.Why
	case meaning.Effect != schema.Same:
		t.Effect = copyMetadata
	}
	return t
}

// add keeps a table's gravest effect. Only the last statement decides whether it can be copied at all.
func (p *copyPlan) add(t tablePlan) {
	switch i := slices.IndexFunc(p.Tables, func(other tablePlan) bool { return other.Table == t.Table }); {
	case t.Effect == copyNothing:
		return
	case i < 0:
		p.Tables = append(p.Tables, t)
	case p.Tables[i].Effect == copyStops || t.Effect.gravity() > p.Tables[i].Effect.gravity():
		p.Tables[i] = t
	}
	p.Effect = slices.MaxFunc(p.Tables, func(a, b tablePlan) int { return cmp.Compare(a.Effect.gravity(), b.Effect.gravity()) }).Effect
}

func printCopyPlans(w io.Writer, plans []copyPlan) {
	for i, p := range plans {
		if i == 0 {
			fmt.Fprintln(w)
		}
		if len(p.Tables) == 0 {
			fmt.Fprintf(w, "copy %s: nothing\n", p.Copy)
		}
		for _, t := range p.Tables {
			fmt.Fprintf(w, "copy %s: %s: %s\n", p.Copy, cmp.Or(t.Table, "any table"), map[copyEffect]string{
				copyMetadata: "metadata only",
				copyUnknown:  "not known, because " + t.Why,
				copyReload:   "a reload of about " + grouped(t.Rows) + " rows, because " + t.Why,
				copyStops:    "no longer copied, because " + t.Why,
			}[t.Effect])
		}
	}
}
