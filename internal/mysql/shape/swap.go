package shape

import (
	"encoding/base64"
	"encoding/json"
	"strings"
)

// swapFormat numbers the announcement, which outlives its binary in the log.
const swapFormat = 1

const swapOpening = "/* instep swap "

// Swap is what a rebuild announces in the RENAME TABLE that puts its shadow in a table's place.
// The statement begins with one for each table that was rebuilt.
type Swap struct {
	Format int `json:"format"`
	// Definition is the shadow's SHOW CREATE TABLE.
	Definition []byte `json:"definition"`
	// Sources has, for each of its columns, the name of the one that filled it, or "".
	Sources []string `json:"sources"`
	// Recomputed says that a generated column may have other values than before.
	Recomputed bool `json:"recomputed,omitempty"`
	// Started is what a new DEFAULT CURRENT_TIMESTAMP column holds, in Unix microseconds, and
	// TimeZone the zone in which a DATETIME has it.
	Started  int64  `json:"started"`
	TimeZone string `json:"time_zone"`
}

// Comment gives the announcement as a comment, to follow the words RENAME TABLE or another, and a space.
func (s Swap) Comment() string {
	s.Format = swapFormat
	data, _ := json.Marshal(s) // strings and numbers
	return swapOpening + base64.RawURLEncoding.EncodeToString(data) + " */"
}

// Announced returns the announcements in a statement, in the order of their tables. With one of a
// later format it returns none.
func Announced(sql string) (swaps []Swap) {
	rest, ok := strings.CutPrefix(strings.TrimSpace(sql), "RENAME TABLE ")
	for ok && strings.HasPrefix(rest, swapOpening) {
		var text string
		var s Swap
		text, rest, _ = strings.Cut(rest[len(swapOpening):], " */ ")
		data, err := base64.RawURLEncoding.DecodeString(text)
		if err != nil || json.Unmarshal(data, &s) != nil || s.Format != swapFormat {
			return nil
		}
		swaps = append(swaps, s)
	}
	return swaps
}
