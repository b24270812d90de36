package alter

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/check"
	"instep/internal/mysql/syntax"
)

type trace struct{ tool, prefix, suffix string }

// traces are the names that other tools give to their tables and triggers, around the name of the table.
var traces = []trace{
	{"gh-ost", "_", "_gho"}, {"gh-ost", "_", "_ghc"}, {"gh-ost", "_", "_ghk"}, {"gh-ost", "_", "_del"},
	{"spirit", "_", "_chkpnt"}, {"spirit", "_spirit_", ""},
	{"pt-online-schema-change or spirit", "_", "_new"}, {"pt-online-schema-change or spirit", "_", "_old"}, {"pt-online-schema-change", "pt_osc_", ""},
	{"LHM", "lhmn_", ""}, {"LHM", "lhma_", ""}, {"LHM", "lhmt_", ""},
}

func toolOf(name string) string {
	if strings.Contains(name, "_smgla_") {
		return "smg-live-alter"
	}
	if i := slices.IndexFunc(traces, func(t trace) bool {
		return strings.HasPrefix(name, t.prefix) && strings.HasSuffix(strings.TrimRight(name, "_0123456789"), t.suffix)
	}); i >= 0 {
		return traces[i].tool
	}
	return ""
}

// strangerFindings names what other tools seem to have left.
func (s *Server) strangerFindings(ctx context.Context) ([]check.Finding, error) {
	in := func(column string) string {
		return " WHERE " + syntax.Literal(s.Schema()) + " IN ('', " + column + ") AND " + column + " NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')"
	}
	rows, err := s.db.Query(ctx, "SELECT 'trigger', trigger_schema, trigger_name FROM information_schema.triggers"+in("trigger_schema")+
		" UNION ALL SELECT 'table', table_schema, table_name FROM information_schema.tables"+in("table_schema")+" ORDER BY 1 DESC, 2, 3")
	var left []check.Leftover
	for _, row := range rows {
		if tool := toolOf(row.Text(2)); tool != "" {
			left = append(left, check.Leftover{Object: fmt.Sprintf("%s %s.%s", row.Text(0), row.Text(1), row.Text(2)), Tool: tool})
		}
	}
	return check.Leftovers(left), err
}
