package subscribers

import (
	"context"
	"time"

	"instep/internal/postgres/subscribers/topology"
)

// Orderer and the rest are former names, until the callers have the new ones.
type (
	Orderer     = Planner
	Order       = Plan
	Share       = SubscriberPlan
	Fleet       = topology.Topology
	Topology    = topology.Topology
	Node        = topology.Node
	Link        = topology.Link
	Patience    = topology.WaitPolicy
	WaitPolicy  = topology.WaitPolicy
	Twin        = topology.ShadowPair
	ShadowPair  = topology.ShadowPair
	Refresh     = topology.Refresh
	Fingerprint = topology.Fingerprint
)

// The former names of functions.
var (
	NewOrderer               = NewPlanner
	Discover                 = topology.Discover
	CheckEnlisted            = topology.CheckShadowSubscribedSQL
	CheckShadowSubscribedSQL = topology.CheckShadowSubscribedSQL
)

// OpenSignal is now CreateSignalTable.
func (p *Plan) OpenSignal(ctx context.Context, top *Topology, policy WaitPolicy) error {
	return p.CreateSignalTable(ctx, top, policy)
}

// CloseSignal is now DropSignalTable.
func (p *Plan) CloseSignal(ctx context.Context, top *Topology, policy WaitPolicy) error {
	return p.DropSignalTable(ctx, top, policy)
}

// Arm is now CreateSignalTrigger.
func (p *Plan) Arm(ctx context.Context, n *Node, groups [][]string, timeout time.Duration) error {
	return p.CreateSignalTrigger(ctx, n, groups, timeout)
}

// Following is now SignalSQL.
func (p *Plan) Following(top *Topology, place int, timeout time.Duration) []string {
	return p.SignalSQL(top, place, timeout)
}
