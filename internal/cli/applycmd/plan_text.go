package applycmd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"instep/internal/cli/render"
	"instep/internal/engine"
	"instep/internal/migrate"
	"instep/internal/words"
)

func printPlan(out *render.Output, plan *migrate.Plan, copies []engine.CopyPlan) {
	if plan.Applied {
		fmt.Fprintln(out, nothingToDo(plan))
		return
	}
	switch {
	case plan.Done == 1:
		fmt.Fprint(out, "an earlier run has applied the first statement\n\n")
	case plan.Done > 1:
		fmt.Fprintf(out, "an earlier run has applied the first %s\n\n", words.Count(plan.Done, "statement"))
	}
	hasSubscribers := slices.ContainsFunc(plan.Steps, func(s migrate.Step) bool { return s.Server != "" })
	for i, step := range plan.Steps {
		if i > 0 {
			fmt.Fprintln(out)
		}
		printStep(out, step, hasSubscribers)
	}
	if len(copies) > 0 {
		fmt.Fprintln(out)
	}
	for _, c := range copies {
		printCopyPlan(out, c)
	}
}

func printStep(out *render.Output, step migrate.Step, hasSubscribers bool) {
	field := func(name, value string) { out.Item(fmt.Sprintf("  %-11s ", name), value) }
	fmt.Fprintf(out, "%s  %s\n", step.Origin, migrate.Abridge(step.SQL))
	if step.Server != "" {
		field("on", step.Server+", "+step.When)
	} else if hasSubscribers {
		field("on", "the source")
	}
	method := string(step.Method)
	if step.Why != "" {
		method += ", because " + step.Why
	}
	field("method", method)
	field("locks", step.Locks)
	measured := step.Table != "" && step.Method != migrate.Undecided
	if measured {
		field("rows", "about "+words.Number(step.Rows)+" in "+step.Table)
		field("extra disk", render.RoughSize(step.ExtraDisk))
	}
	if len(step.Drops) > 0 {
		field("DROPS", strings.Join(step.Drops, "; "))
	} else if measured {
		field("drops", "no data")
	}
	for _, note := range step.Notes {
		field("note", note)
	}
}

func printCopyPlan(out *render.Output, plan engine.CopyPlan) {
	prefix := "copy " + plan.Copy + ": "
	if len(plan.Tables) == 0 {
		out.Item(prefix, "nothing")
	}
	for _, t := range plan.Tables {
		out.Item(prefix, cmp.Or(t.Table, "any table")+": "+effectText(t))
	}
}

func effectText(t engine.TablePlan) string {
	switch t.Effect {
	case engine.EffectUnknown:
		return "not known, because " + t.Why
	case engine.EffectReload:
		return "a reload of about " + words.Count(t.Rows, "row") + ", because " + t.Why
	case engine.EffectStops:
		return "no longer copied, because " + t.Why
	}
	return "metadata only"
}
