package preview

import (
	"fmt"
	"strings"

	"instep/internal/check"
	"instep/internal/replicate/typing"
	"instep/internal/schema"
)

// CheckTypes warns of the tables that keep their earlier types, and of those that a NULL array would stop.
func (s Settings) CheckTypes(previews []Table) []check.Finding {
	name := s.Name + ": the values keep their meaning"
	var findings []check.Finding
	warn := func(problem, advice string) {
		findings = append(findings, check.Finding{Name: name, Optional: true, Problem: problem, Advice: advice})
	}
	for _, p := range previews {
		var numbers, dates, emptied, refused []string
		for _, column := range p.outdated {
			if s.Typing.RefusesNullArrays && typing.MayBeNullArray(column) {
				emptied = append(emptied, column.Name)
			}
			if s.Typing.RefusesZeroDates && typing.IsNullableDate(column) {
				dates = append(dates, column.Name)
			}
			if s.Typing.TypeOf(column) != column.Type {
				numbers = append(numbers, column.Name)
			}
		}
		for _, column := range p.Table.Columns {
			if s.Typing.RefusesNullArrays && typing.MayBeNullArray(column) {
				refused = append(refused, column.Name)
			}
		}
		resync := "run: instep resync PIPELINE " + p.Table.Name.String()
		if numbers != nil {
			warn("the copy still has the numbers of "+inColumns(p.Table, numbers)+" as text",
				"to make them decimals, "+resync+"; to keep the text, list them in text_columns")
		}
		if dates != nil {
			warn("a zero date in "+inColumns(p.Table, dates)+" still reads as NULL",
				"to allow that, give the copy zero_dates: as_null; to have it stop the table, "+resync)
		}
		if emptied != nil {
			warn("a NULL array in "+inColumns(p.Table, emptied)+" still reads as []",
				"to allow that, give the copy null_arrays: empty; to have it stop the table, "+resync)
		} else if refused != nil {
			warn("a NULL array in "+inColumns(p.Table, refused)+" would stop the table",
				"make the columns NOT NULL, or give the copy null_arrays: empty, under which it reads as []")
		}
	}
	if findings == nil {
		findings = []check.Finding{{Name: name}}
	}
	return findings
}

func inColumns(t *schema.Table, names []string) string {
	return fmt.Sprintf("%s (%s)", t.Name, strings.Join(names, ", "))
}
