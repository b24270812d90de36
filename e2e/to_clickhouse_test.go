package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"instep/internal/testdb"
)

func init() { sinks["clickhouse"] = newClickHouseCopies }

// clickHouseCopies has a database for each place.
type clickHouseCopies struct{ *route }

func newClickHouseCopies(r *route) (_ sink, err error) {
	r.clickhouse, err = serverFor(r, "clickhouse", r.ownCopies, testdb.StartClickHouse)
	if err != nil {
		return nil, err
	}
	r.cleanup = append(r.cleanup, func() { // a server takes only so many tables
		ctx := context.WithoutCancel(r.ctx)
		names, _ := r.clickhouse.Query(ctx, "SELECT name FROM system.databases WHERE startsWith(name, '"+r.name+"_')") // the test may have ended it
		for name := range strings.FieldsSeq(names) {
			_, _ = r.clickhouse.Query(ctx, "DROP DATABASE "+name)
		}
	})
	return clickHouseCopies{r}, nil
}

func (clickHouseCopies) copies() []string  { return []string{"mirror", "log"} }
func (clickHouseCopies) nullArray() string { return "" }

func (c clickHouseCopies) url(place string, via *striker) (string, error) {
	address, err := via.between(c.route, c.clickhouse.Addr, func() stepReader { return (&clickHouseSteps{}).read })
	return "clickhouse://default@" + address + "/" + place, err
}

func (c clickHouseCopies) shapes(place string) (map[string][]string, error) {
	rows, err := c.read("SELECT table, name, type FROM system.columns WHERE database = '" + place + "' AND NOT startsWith(name, '_instep_') AND table IN " +
		"(SELECT name FROM system.tables WHERE database = '" + place + "' AND engine = 'View') ORDER BY table, position")
	views := map[string][]string{}
	for _, row := range rows {
		views[row[0]] = append(views[row[0]], fmt.Sprint(row[1], " nullable=", !isLog(place) && strings.HasPrefix(row[2], "Nullable(")))
	}
	return views, err
}

func (clickHouseCopies) shape(place string, t sourceTable) (name string, columns []string) {
	for _, c := range t.columns {
		columns = append(columns, fmt.Sprint(c.name, " nullable=", !isLog(place) && !c.notNull && !c.array))
	}
	if t.schema == "public" {
		return t.name, columns
	}
	return t.schema + "_" + t.name, columns
}

func (c clickHouseCopies) rows(place string, t sourceTable) ([][]string, error) {
	view, _ := c.shape(place, t)
	from := " FROM " + place + "." + backquoted(view)
	if isLog(place) {
		from = ", toString(_instep_op)" + from + " ORDER BY _instep_position, _instep_ordinal"
	}
	return c.read("SELECT " + t.selectList(sourceColumn.inClickHouse) + from)
}

func (c clickHouseCopies) stored(place string) (all string, err error) {
	tables, err := c.read("SELECT name FROM system.tables WHERE database = '" + place + "' AND engine LIKE '%MergeTree'")
	for _, t := range tables {
		rows, err := c.clickhouse.Query(c.ctx, "SELECT * FROM "+place+"."+backquoted(t[0]))
		if err != nil && !strings.Contains(err.Error(), "UNKNOWN_TABLE") {
			return "", err
		}
		all += rows
	}
	return all, err
}

func backquoted(name string) string {
	return "`" + strings.NewReplacer(`\`, `\\`, "`", "\\`").Replace(name) + "`"
}

func (c sourceColumn) inClickHouse() string {
	function := "toString"
	if c.kind == "bytea" {
		function = "hex"
	}
	if c.array {
		return "arrayStringConcat(arrayMap(element -> ifNull(" + function + "(element), '~'), " + backquoted(c.name) + "), '|')"
	}
	return function + "(" + backquoted(c.name) + ")"
}

func (c clickHouseCopies) read(query string) ([][]string, error) {
	text, err := c.clickhouse.Query(c.ctx, query+" FORMAT JSONCompact")
	if err != nil {
		return nil, err
	}
	var result struct{ Data [][]*string }
	if err := json.Unmarshal([]byte(text), &result); err != nil {
		return nil, err
	}
	rows := make([][]string, len(result.Data))
	for i, values := range result.Data {
		for _, v := range values {
			rows[i] = append(rows[i], null)
			if v != nil {
				rows[i][len(rows[i])-1] = *v
			}
		}
	}
	return rows, nil
}

var (
	clickHouseStep = regexp.MustCompile("(INSERT INTO|CREATE OR REPLACE \\w+|CREATE TABLE|ALTER TABLE|DROP TABLE IF EXISTS) `\\w+`\\.[ -~]*")
	// What differs between two runs of one step.
	generationName = regexp.MustCompile(`_instep_\d+_\d+|"shape":"\w+"`)
)

// clickHouseSteps takes each statement that writes as a step, and an INSERT once its rows are sent.
type clickHouseSteps struct{ insert []byte }

func (c *clickHouseSteps) read(data []byte) []step {
	statement := c.insert
	c.insert = nil
	if statement == nil {
		statement = clickHouseStep.Find(data)
		if bytes.HasPrefix(statement, []byte("INSERT INTO")) {
			c.insert, statement = bytes.Clone(statement), nil
		}
	}
	if statement == nil || bytes.Contains(statement, []byte("IF NOT EXISTS")) {
		return nil
	}
	name := generationName.ReplaceAllString(string(statement), "")
	if state := stateIn(data); state != "" && strings.Contains(name, "instep_state") {
		return []step{{name: name + state}}
	}
	return []step{{name: name, repeats: strings.HasPrefix(name, "INSERT INTO")}}
}
