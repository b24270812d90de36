package e2e

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The oracle compares what a reader of a copy sees with the source's own rows. Each server prints its
// own values, and none of instep's code is used. A view in the source's schema "expected" stands for
// the table of its name in public.

type sourceTable struct {
	// schema is "public" for the database of a MySQL route.
	schema, name string
	relation     string // what the source reads it from
	columns      []sourceColumn
	key          []int
}

// sourceColumn's kind says how every server is to print its values:
//
//	numeric, time    with any number of zeros at the end of a fraction
//	money            as a numeric
//	float4, float8   in any way that parses to the same number
//	timestamp, timestamptz  as 2006-01-02 15:04:05.000000, in UTC
//	bytea            in upper-case hex
//	bool             as true or false
//	any other        as the source does
//
// An array's elements are joined by |, with ~ for NULL.
type sourceColumn struct {
	name, kind     string
	notNull, array bool
}

// tablesFrom reads rows of schema, table, relation, column, kind, and whether the column is
// NOT NULL, an array and part of the key.
func tablesFrom(rows [][]string) (tables []sourceTable) {
	for _, row := range rows {
		if n := len(tables); n == 0 || tables[n-1].schema != row[0] || tables[n-1].name != row[1] {
			tables = append(tables, sourceTable{schema: row[0], name: row[1], relation: row[2]})
		}
		t := &tables[len(tables)-1]
		if row[7] == "true" {
			t.key = append(t.key, len(t.columns))
		}
		t.columns = append(t.columns, sourceColumn{row[3], row[4], row[5] == "true", row[6] == "true"})
	}
	return tables
}

// selectList joins an expression for each column.
func (t sourceTable) selectList(expression func(sourceColumn) string) string {
	var list []string
	for _, c := range t.columns {
		list = append(list, expression(c))
	}
	return strings.Join(list, ", ")
}

// line joins a row's texts, in one spelling.
func (t sourceTable) line(row []string, nullArray string) string {
	row = slices.Clone(row[:len(t.columns)])
	for i, c := range t.columns {
		if c.array && row[i] == null {
			row[i] = nullArray
		}
		parts := strings.Split(row[i], "|")
		for j, part := range parts {
			parts[j] = c.respell(part)
		}
		row[i] = strings.Join(parts, "|")
	}
	return strings.Join(row, "\t")
}

func (c sourceColumn) respell(value string) string {
	if bits := map[string]int{"float4": 32, "float8": 64}[c.kind]; bits > 0 {
		if f, err := strconv.ParseFloat(value, bits); err == nil {
			return fmt.Sprint(f)
		}
	}
	if (c.kind == "numeric" || c.kind == "money" || c.kind == "time") && strings.Contains(value, ".") {
		return strings.TrimSuffix(strings.TrimRight(value, "0"), ".")
	}
	return value
}

// same checks that every copy of a pipeline equals the source.
func (r *route) same(pipeline string) error {
	var places []string
	for _, name := range r.copies() {
		places = append(places, pipeline+"_"+name)
	}
	return r.sameIn(places...)
}

// becomesSame waits until they do.
func (r *route) becomesSame(pipeline string) error {
	var last error
	if eventually("the copies", func() (bool, error) {
		last = r.same(pipeline)
		if last != nil {
			time.Sleep(200 * time.Millisecond)
		}
		return last == nil, nil
	}) != nil {
		return last
	}
	return nil
}

func (r *route) sameIn(places ...string) error {
	tables, err := r.origin.tables()
	if err != nil {
		return err
	}
	for _, place := range places {
		if err := r.sameTables(place, tables); err != nil {
			return err
		}
	}
	return nil
}

func (r *route) sameTables(place string, tables []sourceTable) error {
	copied := r.sinkOf(place)
	shapes, err := copied.shapes(place)
	if err != nil {
		return err
	}
	for _, t := range tables {
		name, want := copied.shape(place, t)
		if !slices.Equal(shapes[name], want) {
			return fmt.Errorf("%s.%s has the columns %q, and the source %q", place, name, shapes[name], want)
		}
		if err := r.sameRows(place, t); err != nil {
			return fmt.Errorf("%s.%s: %w", place, name, err)
		}
		delete(shapes, name)
	}
	maps.DeleteFunc(shapes, func(name string, _ []string) bool { return strings.Contains(name, "_instep_dropped_") })
	if len(shapes) > 0 && !isLog(place) {
		return fmt.Errorf("%s also has %v", place, slices.Sorted(maps.Keys(shapes)))
	}
	return nil
}

func (r *route) sameRows(place string, t sourceTable) error {
	rows, err := r.origin.rows(t)
	if err != nil {
		return err
	}
	copied, err := r.sinkOf(place).rows(place, t)
	if err != nil {
		return err
	}
	surplus, nullArray := map[string]int{}, r.sinkOf(place).nullArray()
	if isLog(place) {
		surplus = t.replay(copied, nullArray)
	} else {
		for _, row := range copied {
			surplus[t.line(row, nullArray)]++
		}
	}
	for _, row := range rows {
		surplus[t.line(row, nullArray)]--
	}
	var wrong []string
	for _, line := range slices.Sorted(maps.Keys(surplus)) {
		if surplus[line] != 0 {
			wrong = append(wrong, fmt.Sprintf("%+d %.900s", surplus[line], line))
		}
	}
	if wrong != nil {
		return fmt.Errorf("the copy (+) and the source (-) differ in %d rows:\n%s", len(wrong), strings.Join(wrong[:min(len(wrong), 6)], "\n"))
	}
	return nil
}

// replay reads a log as its documentation says to, and counts the rows that it ends with.
func (t sourceTable) replay(log [][]string, nullArray string) map[string]int {
	counts, byKey := map[string]int{}, map[string]string{}
	for _, row := range log {
		key, line := "", t.line(row, nullArray)
		for _, i := range t.key {
			key += row[i] + "\t"
		}
		switch op := row[len(row)-1]; {
		case op == "reload" || op == "truncate" || op == "drop":
			clear(counts)
			clear(byKey)
		case t.key == nil && op == "delete":
			counts[line]--
		case t.key == nil:
			counts[line]++
		case op == "delete":
			delete(byKey, key)
		default:
			byKey[key] = line
		}
	}
	for _, line := range byKey {
		counts[line]++
	}
	return counts
}

// lacks checks that no copy of a pipeline holds a text, its state included.
func (r *route) lacks(pipeline, text string) error {
	for _, name := range r.copies() {
		place := pipeline + "_" + name
		switch stored, err := r.sinkOf(place).stored(place); {
		case err != nil:
			return err
		case stored == "":
			return errors.New("there is nothing to look in")
		case strings.Contains(stored, text):
			return fmt.Errorf("%s holds %q", place, text)
		}
	}
	return nil
}
