package backup

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"instep/internal/clickhouse"
)

// selection chooses tables. Each pattern is database.table or only table, with * and ?, and one that
// begins with ! leaves tables out. Letter case counts, as it does in ClickHouse.
type selection []pattern

type pattern struct {
	text     string
	excludes bool
	glob     *regexp.Regexp
}

var wildcards = strings.NewReplacer(`\*`, ".*", `\?`, ".")

func newSelection(patterns []string) (s selection) {
	for _, text := range patterns {
		glob, excludes := strings.CutPrefix(strings.ToValidUTF8(text, "?"), "!")
		s = append(s, pattern{text, excludes, regexp.MustCompile("(?s)^" + wildcards.Replace(regexp.QuoteMeta(glob)) + "$")})
	}
	return s
}

func (p pattern) matches(name clickhouse.Name) bool {
	return p.glob.MatchString(name.Table) || strings.Contains(p.text, ".") && p.glob.MatchString(name.String())
}

func (s selection) has(name clickhouse.Name) bool {
	chooses, chosen := false, false
	for _, p := range s {
		if p.excludes && p.matches(name) {
			return false
		}
		chooses, chosen = chooses || !p.excludes, chosen || p.matches(name)
	}
	return chosen || !chooses
}

// choose fails if a pattern chooses nothing, since it is likely to be misspelt. It also returns the
// databases of which a copy is chosen only in part.
func (s selection) choose(objects []*object) (chosen []*object, broken map[string]bool, err error) {
	for _, p := range s {
		if !p.excludes && !slices.ContainsFunc(objects, func(o *object) bool { return p.matches(o.name()) }) {
			return nil, nil, fmt.Errorf("--tables %s matches no table", p.text)
		}
	}
	broken = map[string]bool{}
	for _, o := range objects {
		if s.has(o.name()) {
			chosen = append(chosen, o)
		} else if o.OfCopy {
			broken[o.Database] = true
		}
	}
	return chosen, broken, nil
}

// leaveOut advises a pattern that excludes a table, quoted for a shell. The flag splits at commas and
// reads quotes, so a wildcard stands for any character that could be misread.
func leaveOut(name clickhouse.Name) string {
	pattern := strings.Map(func(r rune) rune {
		if strings.ContainsRune(`,"'*`, r) || !unicode.IsPrint(r) || r == utf8.RuneError {
			return '?'
		}
		return r
	}, name.String())
	return "leave it out with --tables '!" + pattern + "'"
}
