package replicate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/check"
	"instep/internal/schema"
)

// CheckNames reports what a run would make of the patterns: those that match nothing, the copied
// tables that they no longer list, and the columns that look like excluded ones.
func (c *Copy) CheckNames(ctx context.Context) ([]check.Finding, error) {
	source, err := c.Source(ctx)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	tables, err := source.Tables(ctx)
	if err != nil {
		return nil, err
	}
	stored, err := c.stored(ctx)
	if err != nil {
		stored = &state{} // the sink's own check reports that
	}
	findings, err := c.checkUnlisted(ctx, source, stored)
	refused := c.refusedPatterns(tables, stored)
	for _, pattern := range refused {
		findings = append(findings, check.Finding{Problem: unmatchedProblem(pattern), Advice: unmatchedAdvice})
	}
	if refused == nil {
		for _, problem := range c.unmatched(tables, stored) {
			findings = append(findings, check.Finding{Problem: problem, Optional: true, Advice: "check its spelling"})
		}
		findings = append(findings, c.checkExclusions(tables, stored)...)
	}
	if findings == nil {
		findings = []check.Finding{{}}
	}
	for i := range findings {
		findings[i].Name = c.Name + ": the patterns match"
	}
	return findings, err
}

func (c *Copy) checkUnlisted(ctx context.Context, source Source, stored *state) (findings []check.Finding, err error) {
	for _, t := range stored.tables {
		if t.Shown == nil || source.Lists(t.name()) {
			continue
		}
		exists, err := source.Has(ctx, t.name())
		if err != nil {
			return nil, err
		}
		if exists {
			problem := fmt.Sprintf("the pipeline no longer lists %s, which the copy and the source have", t.name())
			findings = append(findings, check.Finding{Problem: problem, Advice: unlistedAdvice})
		}
	}
	return findings, nil
}

// checkExclusions tells of the columns that look like excluded ones, and of the new tables that a pattern stops.
func (c *Copy) checkExclusions(tables []change.Definition, stored *state) (findings []check.Finding) {
	patterns := c.Mask.Exclude
	known := append(stored.originals(), originalsIn(tables, patterns)...)
	for _, d := range tables {
		t, old := d.Table, stored.named(d.Table.Name)
		if old == nil || old.Shown == nil {
			if pattern := known.unmatchedFor(t, patterns); pattern != "" {
				findings = append(findings, check.Finding{Problem: t.Name.String() + ": " + unmatchedProblem(pattern), Advice: unmatchedAdvice})
			}
		}
		alike := known.holdBack(t, marks{}.update(patterns, t), copiedBy(nil, t.ID), old == nil || old.Shown == nil, patterns)
		for _, column := range t.Columns {
			finding := check.Finding{Optional: true, Advice: letInAdvice(t, column)}
			switch mark := alike[column.ID]; {
			case mark == "":
				continue
			case old != nil && old.Shown != nil && hasColumn(old.Copied, column.Name):
				finding.Problem = fmt.Sprintf("%s is copied, though it looks like the excluded %s", fullName(t, column), mark)
				finding.Advice = "list it in exclude_columns, with a ! before it if it is to be copied"
			case old != nil && strings.HasPrefix(mark, t.Name.String()+"."):
				continue // it has only been renamed
			default:
				finding.Problem = fmt.Sprintf("%s is held back, since it looks like the excluded %s", fullName(t, column), mark)
			}
			findings = append(findings, finding)
		}
	}
	return findings
}

// letsColumnsIn reports whether the copy has no table yet, or has an excluded column that the patterns no longer cover.
func (c *Copy) letsColumnsIn(stored *state) bool {
	return len(stored.tables) == 0 || slices.ContainsFunc(stored.tables, func(t *tableState) bool {
		kept := t.Excluded.update(c.Mask.Exclude, t.Source.Table)
		return slices.ContainsFunc(t.Source.Table.Columns, func(column schema.Column) bool {
			return t.Excluded[column.ID] != "" && kept[column.ID] == "" && !letsIn(c.Mask.Exclude, fullName(t.Source.Table, column))
		})
	})
}

// refusedPatterns returns the exact exclusions that match nothing, if a column could be copied for want of them.
func (c *Copy) refusedPatterns(tables []change.Definition, stored *state) (refused []string) {
	if !c.letsColumnsIn(stored) {
		return nil
	}
	known := append(stored.originals(), originalsIn(tables, c.Mask.Exclude)...)
	for _, pattern := range c.Mask.Exclude {
		if isExact(pattern) && !known.matched(pattern) && !letsIn(c.Mask.Exclude, pattern) {
			refused = append(refused, pattern)
		}
	}
	return refused
}

// unmatched describes the patterns that match no table or column, not even under an earlier name.
func (c *Copy) unmatched(tables []change.Definition, stored *state) []string {
	var problems []string
	for _, pattern := range c.Tables {
		if !strings.HasPrefix(pattern, "!") && !slices.ContainsFunc(tables, func(d change.Definition) bool { return Patterns{pattern}.Match(d.Table.Name) }) {
			problems = append(problems, fmt.Sprintf("no table matches %q yet", pattern))
		}
	}
	for _, pattern := range slices.Concat(c.Mask.Exclude, c.Mask.Text) {
		one := []string{strings.TrimPrefix(pattern, "!")}
		if !slices.ContainsFunc(tables, func(d change.Definition) bool { return len(marks{}.update(one, d.Table)) > 0 }) &&
			!slices.ContainsFunc(stored.tables, func(t *tableState) bool { return len(t.Excluded.update(one))+len(t.Text.update(one)) > 0 }) {
			problems = append(problems, fmt.Sprintf("no column matches %q yet", pattern))
		}
	}
	return problems
}

// checkPatterns refuses, before the source is touched, patterns that are all but surely misspelt.
func (f *follower) checkPatterns(ctx context.Context, stored *state) error {
	listsNone := len(stored.tables) > 0 && len(matching(stored.tables, f.copy.Tables)) == 0
	if !listsNone && !f.copy.letsColumnsIn(stored) {
		return nil
	}
	tables, err := f.source.Tables(ctx)
	if err != nil {
		return err
	}
	if refused := f.copy.refusedPatterns(tables, stored); refused != nil {
		return Fatalf("%s\n  nothing was copied; %s", unmatchedProblem(refused[0]), unmatchedAdvice)
	}
	if listsNone && len(tables) == 0 && !f.options.AllowDrop {
		return Fatalf("tables matches no table, not even the copy's %s\n  check its spelling; to end the copy, run instep detach", stored.tables[0].name())
	}
	return nil
}
