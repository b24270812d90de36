package online

import (
	"strconv"
	"strings"

	"instep/internal/migrate/rebuild"
)

// A group's keys are those of its first table, then those of the second with the prefix #1#, and so
// on. A bare prefix stands between two tables. The journal's checkpoint holds such a key.

// groupKey turns a key of the i-th table into the group's.
func groupKey(i int, key rebuild.Key) rebuild.Key {
	if i == 0 {
		return key
	}
	return rebuild.Key("#"+strconv.Itoa(i)+"#") + key
}

// groupKeys does so in place.
func groupKeys(i int, keys []rebuild.Key) []rebuild.Key {
	for j, key := range keys {
		keys[j] = groupKey(i, key)
	}
	return keys
}

// splitKey undoes groupKey.
func splitKey(key rebuild.Key) (table int, own rebuild.Key) {
	rest, prefixed := strings.CutPrefix(string(key), "#")
	if !prefixed {
		return 0, key
	}
	number, rest, _ := strings.Cut(rest, "#")
	table, _ = strconv.Atoi(number) // groupKey has written it
	return table, rebuild.Key(rest)
}

// keysOfTable picks the i-th table's keys out of a group's.
func keysOfTable(i int, keys []rebuild.Key) []rebuild.Key {
	var picked []rebuild.Key
	for _, key := range keys {
		if table, own := splitKey(key); table == i {
			picked = append(picked, own)
		}
	}
	return picked
}

// tableRange is the part of a group's range that lies in one table.
type tableRange struct {
	table int
	keys  rebuild.Range
}

// splitRange divides a range of a group that has so many tables.
func splitRange(r rebuild.Range, tables int) []tableRange {
	first, after := splitKey(r.After)
	last, through := splitKey(r.Through)
	if r.Through == "" {
		last = tables - 1
	} else if through == "" { // it ends where a table begins
		last--
	}
	var parts []tableRange
	for i := first; i <= last; i++ {
		part := tableRange{table: i}
		if i == first {
			part.keys.After = after
		}
		if i == last {
			part.keys.Through = through
		}
		parts = append(parts, part)
	}
	return parts
}
