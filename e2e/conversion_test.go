package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"instep/internal/testseed"
)

// samples has a few values of each type, chosen to convert to as many other types as they can.
var samples = []struct {
	columnType string
	values     []string
}{
	{"TINYINT", []string{"2", "0", "-7"}},
	{"BIGINT UNSIGNED", []string{"1", "20200102", "18446744073709551615"}},
	{"DECIMAL(12,3)", []string{"2", "1.555", "-0.5"}},
	{"FLOAT", []string{"2", "1.1", "1234567"}},
	{"DOUBLE", []string{"1", "2.5", "1e-7"}},
	{"BIT(8)", []string{"1", "b'110010'"}},
	{"YEAR", []string{"2020", "0"}},
	{"DATE", []string{"'2020-01-02'"}},
	{"TIME(2)", []string{"'00:00:02'", "'-10:11:12.55'"}},
	{"DATETIME(3)", []string{"'2020-01-02 00:00:00'", "'2020-01-02 23:59:59.999'"}},
	{"TIMESTAMP NULL", []string{"'2020-01-02 03:04:05'"}},
	{"CHAR(30)", []string{"'2'", "'b'", "'2020-01-02'"}},
	{"VARCHAR(30) CHARSET latin1", []string{"'1'", "'é  '", "'1.5'", "''"}},
	{"VARCHAR(2)", []string{"'3'", "'a '"}},
	{"TEXT CHARSET utf16", []string{"'1'", "'a,b'", "'[1, 2]'"}},
	{"BINARY(4)", []string{"'1'", "'abcd'"}},
	{"VARBINARY(30)", []string{"'2'", "X'E900'"}},
	{"BLOB", []string{"'1'", "'b'"}},
	{"ENUM('b', '2', '1', 'a')", []string{"'2'", "'1'", "'a'"}},
	{"ENUM('a', '1', '2020')", []string{"'1'", "'2020'"}},
	{"SET('b', '2', '1', 'a')", []string{"'1'", "'b,a'", "''"}},
	{"JSON", []string{"'1'", `'"a"'`, "'[1.50]'"}},
}

// TestConversions changes a column from one type to another, for one value at a time. Whether
// that succeeds, and what it stores, must be the same as with the server's own ALTER.
// It tries a seeded sample of the pairs, or all of them if INSTEP_TEST_ALL is set.
func TestConversions(t *testing.T) {
	t.Parallel()
	underVariants(t, "all", []variant{usual, {"mariadb", "binlog"}}, testConversions)
}

func testConversions(t *testing.T, w *world) {
	type conversion struct{ from, value, to string }
	var all []conversion
	for _, from := range samples {
		for _, to := range samples {
			for _, value := range from.values {
				if from.columnType != to.columnType {
					all = append(all, conversion{from.columnType, value, to.columnType})
				}
			}
		}
	}
	if !everything {
		rand.New(rand.NewPCG(testseed.Seed(t), 1)).Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		all = all[:len(all)/4]
	}
	// The server's verdict on each, so that those that succeed can share a table and a rebuild.
	var good, bad []conversion
	for _, c := range all {
		_, err := w.server.DB.ExecContext(t.Context(), fmt.Sprintf("USE %s; DROP TEMPORARY TABLE IF EXISTS x; CREATE TEMPORARY TABLE x (c %s); "+
			"INSERT INTO x VALUES (%s); ALTER TABLE x MODIFY c %s", twin, c.from, c.value, c.to))
		// The server may make something of text that is no whole number, for a BIT; instep refuses.
		isText := slices.ContainsFunc([]string{"CHAR", "TEXT", "BLOB"}, func(word string) bool { return strings.Contains(c.from, word) })
		if err == nil && (c.to != "BIT(8)" || !isText || strings.Trim(c.value, "'0123456789") == "") {
			good = append(good, c)
		} else {
			bad = append(bad, c)
		}
	}
	build := func(batch []conversion) (change string) {
		var columns, values, changes []string
		for i, c := range batch {
			name := fmt.Sprintf("`%d %.20s to %.20s`", i, c.from, c.to)
			name = strings.ReplaceAll(name, " `", "`")
			columns = append(columns, name+" "+c.from)
			values = append(values, c.value)
			changes = append(changes, "MODIFY "+name+" "+c.to)
		}
		must(t, w.both("DROP TABLE IF EXISTS t; CREATE TABLE t (id INT PRIMARY KEY, "+strings.Join(columns, ", ")+"); "+
			"INSERT INTO t VALUES (1, "+strings.Join(values, ", ")+"); INSERT INTO t (id) VALUES (2)"))
		return "SET timestamp = 1700000000; ALTER TABLE t " + strings.Join(changes, ", ")
	}
	var check func(batch []conversion)
	check = func(batch []conversion) {
		change := build(batch)
		_, err := w.run("apply", w.server.URL(source), "--again", "-e", change)
		if err == nil {
			err = w.sameAsNative(change)
		}
		switch {
		case err == nil:
		case len(batch) == 1:
			t.Errorf("%v: %v", batch[0], err)
		default:
			check(batch[:len(batch)/2])
			check(batch[len(batch)/2:])
		}
	}
	for batch := range slices.Chunk(good, 60) {
		check(batch)
	}
	if !everything {
		bad = bad[:5]
	}
	for _, c := range bad {
		if p, err := w.run("apply", w.server.URL(source), "--again", "-e", build([]conversion{c})); err == nil {
			t.Errorf("%v: the server refuses this, but apply succeeded:\n%s", c, p)
		}
	}
}
