package proxy

import (
	"slices"
	"time"

	"github.com/google/uuid"

	"instep/internal/mysql/syntax"
)

// A framework may compute a column's default and write it into its ALTER, as Django does for timezone.now and uuid4.
// The statement then has another text each time that it is sent, and is still the same step of the migration.

// isComputedDefault reports whether the i-th token is a default that is a time to the microsecond, or a random UUID.
func isComputedDefault(ts syntax.Tokens, i int) bool {
	if i == 0 || ts[i].Kind != syntax.String || !ts[i-1].Is("DEFAULT") || !ts.HasPrefix("ALTER") {
		return false
	}
	const random = 4
	id, notID := uuid.Parse(ts[i].Value())
	_, notTime := time.Parse("2006-01-02 15:04:05.000000", ts[i].Value())
	return notTime == nil || notID == nil && id.Version() == random
}

func (st statement) computedDefaultTokens() (found syntax.Tokens) {
	ts := st.tokens()
	for i, t := range ts {
		if isComputedDefault(ts, i) {
			found = append(found, t)
		}
	}
	return found
}

// computedDefaults returns them as they are written.
func (st statement) computedDefaults() (literals []string) {
	for _, t := range st.computedDefaultTokens() {
		literals = append(literals, t.Text)
	}
	return literals
}

// withComputedDefaults gives its text the defaults of another statement with the same digest.
func (st statement) withComputedDefaults(literals []string) statement {
	own := st.computedDefaultTokens()
	if len(own) != len(literals) {
		return st
	}
	for i, t := range slices.Backward(own) {
		st.text = st.text[:t.Start] + literals[i] + st.text[t.Start+len(t.Text):]
	}
	return st
}
