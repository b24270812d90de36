package subscribers

import (
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/schema"
)

// Plan is what one of the source's transactions takes on its subscribers. It is stored in the journal.
// A place is a statement's index in that transaction.
type Plan struct {
	ID string `json:"id"`
	// Subscribers are in the order of the topology's subscribers.
	Subscribers []SubscriberPlan `json:"shares"`
	// Rewritten replaces statements of the source's, by their places, to fix the value of a default.
	Rewritten map[int]string `json:"rewritten,omitempty"`
	// Opening begins the source's transaction.
	Opening []string `json:"opening,omitempty"`
	// Signals are the places of the statements after which the source signals.
	Signals []int `json:"signals,omitempty"`
	// Writes says that the transaction writes rows too.
	Writes bool `json:"writes,omitempty"`
	// Resend are sent again after the source's commit.
	Resend []Resend `json:"resend,omitempty"`
}

// InStream reports whether the subscribers change at the source's commit.
func (p *Plan) InStream() bool { return len(p.Signals) > 0 }

// SubscriberPlan is one subscriber's part in a plan.
type SubscriberPlan struct {
	Server string   `json:"server"`
	Before []string `json:"before,omitempty"`
	// Undo takes back what it can of Before, if the source then fails. Stays is the rest, which is harmless.
	Undo  []Undo   `json:"undo,omitempty"`
	Stays []string `json:"stays,omitempty"`
	// At has a group of statements for each signal.
	At [][]string `json:"at,omitempty"`
	// Signal names the link that brings the signals, and Publications are those that may carry them.
	Signal       string   `json:"signal,omitempty"`
	Publications []string `json:"outlets,omitempty"`
	// Refreshes are the subscriptions to refresh, once the subscriber has caught up and before it runs After.
	Refreshes []topology.Refresh `json:"adopt,omitempty"`
	After     []string           `json:"after,omitempty"`
}

func (s SubscriberPlan) empty() bool {
	return s.Before == nil && s.Signal == "" && s.Refreshes == nil && s.After == nil
}

// Undo is a statement, and the condition on which it is needed.
type Undo struct {
	SQL string `json:"sql"`
	If  string `json:"if"`
}

// Resend is a column whose values only the source can compute. It writes every row again, unchanged,
// which sends them down the stream.
type Resend struct {
	Table  schema.Name `json:"table"`
	Column string      `json:"column"`
}
