//go:build ruleguard

// Package gorules holds the project's own rules, which golangci-lint reads through gocritic.
package gorules

import "github.com/quasilyte/go-ruleguard/dsl"

// The head of an if or a switch may declare what it tests, and nothing else. gocritic's initClause
// finds calls there, and this finds assignments.
func assignmentInHead(m dsl.Matcher) {
	m.Match(`if $init; $_ { $*_ }`, `if $init; $_ { $*_ } else { $*_ }`, `if $init; $_ { $*_ } else if $*_ { $*_ }`, `switch $init; { $*_ }`, `switch $init; $_ { $*_ }`).
		Where(m["init"].Node.Is("AssignStmt") && !m["init"].Text.Matches(`^[\w, ]+:=`)).
		At(m["init"]).
		Report("move this assignment to a line of its own")
}

// cmp.Or reads like a short circuit, and runs every call.
func orOverCalls(m dsl.Matcher) {
	m.Match(`cmp.Or($first, $*_, $call($*_), $*_)`).
		Where(m["first"].Type.Is("error") && !m["call"].Text.Matches(`^(errors\.New|fmt\.Errorf)$`)).
		Report("every one of these calls runs; write them out, and check each error")
}
