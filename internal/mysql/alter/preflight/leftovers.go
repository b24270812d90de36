package preflight

import (
	"context"
	"fmt"
	"strings"

	"instep/internal/check"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// toolName is a name that another tool gives to its tables or triggers, around the name of the table.
type toolName struct{ tool, prefix, suffix string }

var toolNames = []toolName{
	{"gh-ost", "_", "_gho"},
	{"gh-ost", "_", "_ghc"},
	{"gh-ost", "_", "_ghk"},
	{"gh-ost", "_", "_del"},
	{"spirit", "_", "_chkpnt"},
	{"spirit", "_spirit_", ""},
	{"pt-online-schema-change or spirit", "_", "_new"},
	{"pt-online-schema-change or spirit", "_", "_old"},
	{"pt-online-schema-change", "pt_osc_", ""},
	{"LHM", "lhmn_", ""},
	{"LHM", "lhma_", ""},
	{"LHM", "lhmt_", ""},
}

// toolOf names the tool that seems to have made an object, or is "".
func toolOf(name string) string {
	if strings.Contains(name, "_smgla_") {
		return "smg-live-alter"
	}
	for _, t := range toolNames {
		if strings.HasPrefix(name, t.prefix) && strings.HasSuffix(strings.TrimRight(name, "_0123456789"), t.suffix) {
			return t.tool
		}
	}
	return ""
}

// leftoverFindings names what other tools seem to have left.
func leftoverFindings(ctx context.Context, db *mysql.DB) ([]check.Finding, error) {
	in := func(column string) string {
		return " WHERE " + syntax.Literal(db.Address.Schema()) + " IN ('', " + column + ")" +
			" AND " + column + " NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')"
	}
	rows, err := db.Query(ctx, "SELECT 'trigger', trigger_schema, trigger_name FROM information_schema.triggers"+in("trigger_schema")+
		" UNION ALL SELECT 'table', table_schema, table_name FROM information_schema.tables"+in("table_schema")+" ORDER BY 1 DESC, 2, 3")
	var left []check.Leftover
	for _, row := range rows {
		if tool := toolOf(row.Text(2)); tool != "" {
			left = append(left, check.Leftover{Object: fmt.Sprintf("%s %s.%s", row.Text(0), row.Text(1), row.Text(2)), Tool: tool})
		}
	}
	return check.Leftovers(left), err
}
