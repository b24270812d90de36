package query

import (
	"slices"
	"strings"

	"instep/internal/postgres/syntax"
)

var (
	// verbs are followed in a tag by the kind of object.
	verbs = []string{"CREATE", "ALTER", "DROP", "REFRESH"}
	// modifiers are left out of a tag.
	modifiers = []string{"OR", "REPLACE", "UNIQUE", "TEMP", "TEMPORARY", "UNLOGGED", "GLOBAL", "LOCAL", "RECURSIVE", "CONSTRAINT"}
	// unfinished are the words with which no kind of object ends.
	unfinished = []string{"MATERIALIZED", "FOREIGN", "DATA", "EVENT", "TEXT", "SEARCH", "ACCESS", "DEFAULT"}
)

// Tag returns what the server says when it has run some DDL, as in "CREATE INDEX".
func Tag(st syntax.Statement) string {
	switch n := st.Node; {
	case n.GetTruncateStmt() != nil:
		return "TRUNCATE TABLE"
	case n.GetLockStmt() != nil:
		return "LOCK TABLE"
	case n.GetConstraintsSetStmt() != nil:
		return "SET CONSTRAINTS"
	}
	var tag []string
	for _, word := range syntax.LeadingWords(st.SQL) {
		if slices.Contains(modifiers, word) {
			continue
		}
		tag = append(tag, word)
		if !slices.Contains(verbs, word) && !slices.Contains(unfinished, word) {
			break
		}
	}
	return strings.Join(tag, " ")
}
