package e2e

import (
	"maps"
	"slices"

	"instep/internal/testseed"
)

// everything says that no test is to take a sample.
var everything = testseed.All

// sampled picks between the figure for a sample and the one for everything.
func sampled(some, all int) int {
	if everything {
		return all
	}
	return some
}

// byTurns returns the one choice that the nth case takes under the seed.
func byTurns[T any](choices []T, n int) []T {
	return []T{choices[testseed.Turn(n, len(choices))]}
}

// dialects has the sources that share their SQL.
var dialects = map[string][]string{
	"postgres": {"postgres18", "postgres15"},
	"mysql":    {"mysql", "mariadb", "mysql-no-gtid"},
}

// itineraries returns the routes of the nth case of a dialect: all of them, or else one, by turns.
func itineraries(sources []string, n int) (all []itinerary) {
	for _, from := range sources {
		for _, to := range slices.Sorted(maps.Keys(sinks)) {
			all = append(all, itinerary{from: from, to: []string{to}})
		}
	}
	if everything {
		return all
	}
	return byTurns(all, n)
}
