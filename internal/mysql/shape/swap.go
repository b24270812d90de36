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
// The statement's first table is the one that was rebuilt.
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

// Comment gives the announcement as a comment, to follow the words RENAME TABLE.
func (s Swap) Comment() string {
	s.Format = swapFormat
	data, _ := json.Marshal(s) // strings and numbers
	return swapOpening + base64.RawURLEncoding.EncodeToString(data) + " */"
}

// Announced returns the announcement in a statement. One of a later format counts as none.
func Announced(sql string) (s Swap, ok bool) {
	rest, ok := strings.CutPrefix(strings.TrimSpace(sql), "RENAME TABLE "+swapOpening)
	text, _, _ := strings.Cut(rest, " ")
	data, err := base64.RawURLEncoding.DecodeString(text)
	ok = ok && err == nil && json.Unmarshal(data, &s) == nil
	return s, ok && s.Format == swapFormat
}
