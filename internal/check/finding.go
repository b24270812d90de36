// Package check holds what instep check reports, for every kind of server.
package check

import "strings"

// Finding is the state of one setting or privilege.
type Finding struct {
	Name     string `json:"name"`
	Problem  string `json:"problem,omitempty"`  // empty if all is well
	Optional bool   `json:"optional,omitempty"` // the problem may never matter
	SQL      string `json:"sql,omitempty"`      // fixes it, if an administrator runs it
	Advice   string `json:"advice,omitempty"`   // what SQL cannot do
}

// Remedy says how to fix the problem.
func (f Finding) Remedy() string { return strings.TrimSpace(f.SQL + " " + f.Advice) }

// Fails reports whether the problem is sure to stop a rebuild or a copy.
func (f Finding) Fails() bool { return f.Problem != "" && !f.Optional }

// Leftover is a table or trigger that another tool seems to have made.
type Leftover struct{ Object, Tool string }

// Leftovers reports each. It gives no SQL, since the tool may still be at work.
func Leftovers(left []Leftover) []Finding {
	const name = "no other tool has left anything"
	if len(left) == 0 {
		return []Finding{{Name: name}}
	}
	findings := make([]Finding, len(left))
	for i, l := range left {
		findings[i] = Finding{
			Name:     name,
			Optional: true,
			Problem:  l.Object + " looks like the work of " + l.Tool,
			Advice:   "if that has ended, drop it, and triggers before tables",
		}
	}
	return findings
}
