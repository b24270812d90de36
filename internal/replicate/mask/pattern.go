package mask

import (
	"path"
	"strings"

	"instep/internal/schema"
)

// Patterns choose tables by name. Each is schema.table or only table, with * and ?, in any letter
// case. One that begins with ! leaves tables out.
type Patterns []string

// Match reports whether a table is chosen. Without any pattern that chooses, all are.
func (p Patterns) Match(name schema.Name) bool {
	chooses, chosen := false, false
	for _, pattern := range p {
		pattern, excludes := strings.CutPrefix(pattern, "!")
		matches := glob(pattern, name.Table)
		if strings.Contains(pattern, ".") {
			matches = glob(pattern, name.String())
		}
		if excludes && matches {
			return false
		}
		chooses = chooses || !excludes
		chosen = chosen || matches
	}
	return chosen || !chooses
}

// Only * and ? are special, and * passes a slash.
var (
	plainPattern = strings.NewReplacer(`\`, `\\`, "[", `\[`, "/", "\x00")
	plainName    = strings.NewReplacer("/", "\x00")
)

func glob(pattern, name string) bool {
	pattern = plainPattern.Replace(strings.ToLower(pattern))
	name = plainName.Replace(strings.ToLower(name))
	matches, _ := path.Match(pattern, name) // escaped, so well formed
	return matches
}
