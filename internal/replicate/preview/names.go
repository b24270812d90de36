package preview

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/check"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/replicate/state"
	"instep/internal/schema"
)

// UnlistedAdvice says what to do about a copied table that the pipeline no longer lists.
const UnlistedAdvice = "list it again in tables and in any publications, or remove it for good with: instep run PIPELINE --allow-drop"

// CheckNames reports what a run would make of the patterns: those that match nothing, the copied
// tables that they no longer list, and the columns that look like excluded ones.
func (s Settings) CheckNames(
	ctx context.Context, source contract.Source, tables []change.Definition, stored *state.State,
) ([]check.Finding, error) {
	findings, err := s.checkUnlisted(ctx, source, stored)
	refused := s.refusedPatterns(tables, stored)
	for _, pattern := range refused {
		findings = append(findings, check.Finding{Problem: mask.UnmatchedProblem(pattern), Advice: mask.UnmatchedAdvice})
	}
	if refused == nil {
		for _, problem := range s.Unmatched(tables, stored) {
			findings = append(findings, check.Finding{Problem: problem, Optional: true, Advice: "check its spelling"})
		}
		findings = append(findings, s.checkExclusions(tables, stored)...)
	}
	if findings == nil {
		findings = []check.Finding{{}}
	}
	for i := range findings {
		findings[i].Name = s.Name + ": the patterns match"
	}
	return findings, err
}

func (s Settings) checkUnlisted(ctx context.Context, source contract.Source, stored *state.State) (findings []check.Finding, err error) {
	for _, t := range stored.Tables {
		if t.Shown == nil || source.Lists(t.Name()) {
			continue
		}
		exists, err := source.Has(ctx, t.Name())
		if err != nil {
			return nil, err
		}
		if exists {
			problem := fmt.Sprintf("the pipeline no longer lists %s, which the copy and the source have", t.Name())
			findings = append(findings, check.Finding{Problem: problem, Advice: UnlistedAdvice})
		}
	}
	return findings, nil
}

// checkExclusions tells of the columns that look like excluded ones, and of the new tables that a pattern stops.
func (s Settings) checkExclusions(tables []change.Definition, stored *state.State) (findings []check.Finding) {
	patterns := s.Mask.Exclude
	known := s.originals(tables, stored)
	for _, d := range tables {
		t := d.Table
		old := stored.Named(d.Table.Name)
		if old == nil || old.Shown == nil {
			if pattern := known.UnmatchedFor(t, patterns); pattern != "" {
				problem := t.Name.String() + ": " + mask.UnmatchedProblem(pattern)
				findings = append(findings, check.Finding{Problem: problem, Advice: mask.UnmatchedAdvice})
			}
		}
		noneCopied := func(schema.Column) bool { return false }
		alike := known.HoldBack(t, mask.Marks{}.Update(patterns, t), noneCopied, old == nil || old.Shown == nil, patterns)
		for _, column := range t.Columns {
			finding := check.Finding{Optional: true, Advice: mask.LetInAdvice(t, column)}
			switch mark := alike[column.ID]; {
			case mark == "":
				continue
			case old != nil && old.Shown != nil && mask.HasColumn(old.Copied, column.Name):
				finding.Problem = fmt.Sprintf("%s is copied, though it looks like the excluded %s", mask.FullName(t, column), mark)
				finding.Advice = "list it in exclude_columns, with a ! before it if it is to be copied"
			case old != nil && strings.HasPrefix(mark, t.Name.String()+"."):
				continue // it has only been renamed
			default:
				finding.Problem = fmt.Sprintf("%s is held back, since it looks like the excluded %s", mask.FullName(t, column), mark)
			}
			findings = append(findings, finding)
		}
	}
	return findings
}

// letsColumnsIn reports whether the copy has no table yet, or has an excluded column that the patterns no longer cover.
func (s Settings) letsColumnsIn(stored *state.State) bool {
	return len(stored.Tables) == 0 || slices.ContainsFunc(stored.Tables, func(t *state.Table) bool {
		kept := t.Excluded.Update(s.Mask.Exclude, t.Source.Table)
		return slices.ContainsFunc(t.Source.Table.Columns, func(column schema.Column) bool {
			return t.Excluded[column.ID] != "" && kept[column.ID] == "" && !mask.LetsIn(s.Mask.Exclude, mask.FullName(t.Source.Table, column))
		})
	})
}

// refusedPatterns returns the exact exclusions that match nothing, if a column could be copied for want of them.
func (s Settings) refusedPatterns(tables []change.Definition, stored *state.State) (refused []string) {
	if !s.letsColumnsIn(stored) {
		return nil
	}
	known := s.originals(tables, stored)
	for _, pattern := range s.Mask.Exclude {
		if mask.IsExact(pattern) && !known.Matched(pattern) && !mask.LetsIn(s.Mask.Exclude, pattern) {
			refused = append(refused, pattern)
		}
	}
	return refused
}

// Unmatched describes the patterns that match no table or column, not even under an earlier name.
func (s Settings) Unmatched(tables []change.Definition, stored *state.State) []string {
	var problems []string
	for _, pattern := range s.Tables {
		matches := func(d change.Definition) bool { return mask.Patterns{pattern}.Match(d.Table.Name) }
		if !strings.HasPrefix(pattern, "!") && !slices.ContainsFunc(tables, matches) {
			problems = append(problems, fmt.Sprintf("no table matches %q yet", pattern))
		}
	}
	for _, pattern := range slices.Concat(s.Mask.Exclude, s.Mask.Text) {
		one := []string{strings.TrimPrefix(pattern, "!")}
		matches := func(d change.Definition) bool { return len(mask.Marks{}.Update(one, d.Table)) > 0 }
		matched := func(t *state.Table) bool { return len(t.Excluded.Update(one))+len(t.Text.Update(one)) > 0 }
		if !slices.ContainsFunc(tables, matches) && !slices.ContainsFunc(stored.Tables, matched) {
			problems = append(problems, fmt.Sprintf("no column matches %q yet", pattern))
		}
	}
	return problems
}

// RefuseMisspelt returns a Fatal for patterns that are all but surely misspelt. It only reads the source.
func (s Settings) RefuseMisspelt(ctx context.Context, source contract.Source, stored *state.State, allowDrop bool) error {
	listsNone := len(stored.Tables) > 0 && len(state.Matching(stored.Tables, s.Tables)) == 0
	if !listsNone && !s.letsColumnsIn(stored) {
		return nil
	}
	tables, err := source.Tables(ctx)
	if err != nil {
		return err
	}
	if refused := s.refusedPatterns(tables, stored); refused != nil {
		return contract.Fatalf("%s\n  nothing was copied; %s", mask.UnmatchedProblem(refused[0]), mask.UnmatchedAdvice)
	}
	if listsNone && len(tables) == 0 && !allowDrop {
		return contract.Fatalf("tables matches no table, not even the copy's %s\n  check its spelling; to end the copy, run instep detach",
			stored.Tables[0].Name())
	}
	return nil
}
