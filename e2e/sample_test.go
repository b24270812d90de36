package e2e

import (
	"maps"
	"os"
	"slices"
)

// everything says that no test is to take a sample.
var everything = os.Getenv("INSTEP_TEST_ALL") != ""

// sampled picks between the figure for a sample and the one for everything.
func sampled(some, all int) int {
	if everything {
		return all
	}
	return some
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
	return all[n%len(all):][:1]
}
