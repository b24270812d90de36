package manifest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"instep/internal/clickhouse"
)

// Selection chooses tables. Each pattern is database.table or only table, with * and ?, and one that
// begins with ! leaves tables out. Letter case counts, as it does in ClickHouse.
type Selection []pattern

type pattern struct {
	text     string
	excludes bool
	glob     *regexp.Regexp
}

var wildcards = strings.NewReplacer(`\*`, ".*", `\?`, ".")

// NewSelection reads the patterns of --tables. With none, it chooses all.
func NewSelection(patterns []string) (s Selection) {
	for _, text := range patterns {
		glob, excludes := strings.CutPrefix(strings.ToValidUTF8(text, "?"), "!")
		s = append(s, pattern{text, excludes, regexp.MustCompile("(?s)^" + wildcards.Replace(regexp.QuoteMeta(glob)) + "$")})
	}
	return s
}

func (p pattern) matches(name clickhouse.Name) bool {
	return p.glob.MatchString(name.Table) || strings.Contains(p.text, ".") && p.glob.MatchString(name.String())
}

// Has reports whether a table is chosen.
func (s Selection) Has(name clickhouse.Name) bool {
	var chooses, chosen bool
	for _, p := range s {
		if p.excludes && p.matches(name) {
			return false
		}
		chooses = chooses || !p.excludes
		chosen = chosen || p.matches(name)
	}
	return chosen || !chooses
}

// Choose fails if a pattern chooses nothing, since it is likely to be misspelt. It also returns the
// databases of which a copy is chosen only in part.
func (s Selection) Choose(objects []*Object) (chosen []*Object, partialCopies map[string]bool, err error) {
	for _, p := range s {
		if !p.excludes && !slices.ContainsFunc(objects, func(o *Object) bool { return p.matches(o.FullName()) }) {
			return nil, nil, fmt.Errorf("--tables %s matches no table", p.text)
		}
	}
	partialCopies = map[string]bool{}
	for _, o := range objects {
		if s.Has(o.FullName()) {
			chosen = append(chosen, o)
		} else if o.OfCopy {
			partialCopies[o.Database] = true
		}
	}
	return chosen, partialCopies, nil
}

// LeaveOut advises a pattern that excludes a table, quoted for a shell. The flag splits at commas and
// reads quotes, so a wildcard stands for any character that could be misread.
func LeaveOut(name clickhouse.Name) string {
	pattern := strings.Map(func(r rune) rune {
		if strings.ContainsRune(`,"'*`, r) || !unicode.IsPrint(r) || r == utf8.RuneError {
			return '?'
		}
		return r
	}, name.String())
	return "leave it out with --tables '!" + pattern + "'"
}

// HasPartition reports whether a user's list has a partition, by its id or its value.
func HasPartition(wanted []string, id, value string) bool {
	return slices.ContainsFunc(wanted, func(text string) bool { return NamesPartition(text, id, value) })
}

// NamesPartition reports whether a user's text is the id or the value of a partition.
func NamesPartition(text, id, value string) bool {
	return text == id || value != "" && strings.Trim(text, "'") == strings.Trim(value, "'")
}
