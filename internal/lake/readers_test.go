package lake_test

import (
	"fmt"
	"strings"
	"testing"

	"instep/internal/testdb"
)

// Readers pass over files and row groups by their bounds, so a wrong bound hides rows from a filter.
func TestFiltersFindEveryValue(t *testing.T) {
	long := strings.Repeat("z", 5000)
	columns := []struct {
		t      string
		values []string
	}{
		{"text", []string{"m", "", "é", "a"}},
		{"text", []string{"", "m", long, "a"}},
		{"text", []string{"b", "c", "d", ""}},
		{"bigint", []string{"0", "-5000000000", "5000000000", "-1"}},
		{"bigint unsigned", []string{"255", "18446744073709551615", "0", "9223372036854775808"}},
		{"decimal(9,2)", []string{"1.28", "-1.29", "0.00", "-0.01"}},
		{"decimal(30,2)", []string{"1.28", "-1.29", "0.00", "-655.37"}},
		{"decimal(30,2)", []string{"-1.28", "-1.29", "-2.56", "-0.01"}},
		{"double", []string{"NaN", "-1.5", "0", "2.5"}},
		{"date", []string{"1970-01-01", "1969-12-31", "2025-01-31", "1901-01-01"}},
		{"uuid", []string{
			"80000000-0000-0000-0000-000000000001", "00000000-0000-0000-ff00-000000000000",
			"ffffffff-0000-0000-0000-000000000000", "7f000000-0000-0000-8000-000000000002",
		}},
	}
	changes, rows := []string{"add id=int"}, []string{"0", "1", "2", "3"}
	for i, c := range columns {
		changes = append(changes, fmt.Sprintf("add c%d=%s", i, c.t))
		for row, v := range c.values {
			rows[row] += "\t" + v
		}
	}
	s := newSubject(t, changes...)
	s.append(rows...)
	for i, c := range columns {
		for row, v := range c.values {
			filter, want := fmt.Sprintf("c%d = '%s'", i, v), fmt.Sprint(row)
			if v == "NaN" {
				continue
			}
			if got := s.query("SELECT id FROM %s WHERE " + filter); len(got) != 1 || got[0] != want {
				t.Errorf("of %s, ClickHouse finds %v for %.60s", c.t, got, filter)
			}
			if c.t == "uuid" { // PyArrow cannot compare them
				continue
			}
			if got := s.python(testdb.IcebergScan{Filter: filter}); len(got) != 1 || !strings.HasPrefix(got[0], want+"\t") {
				t.Errorf("of %s, PyIceberg finds %d rows for %.60s", c.t, len(got), filter)
			}
		}
	}
}
