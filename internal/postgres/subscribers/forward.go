package subscribers

import (
	"context"
	"time"
)

// The former names, until the callers have the new ones.
type (
	Fleet    = Topology
	Orderer  = Planner
	Order    = Plan
	Share    = SubscriberPlan
	Patience = WaitPolicy
	Twin     = ShadowPair
)

// The former names of functions.
var (
	NewOrderer    = NewPlanner
	CheckEnlisted = CheckShadowSubscribedSQL
)

// Enlist is now SubscribeShadows.
func (n *Node) Enlist(ctx context.Context, pairs []ShadowPair) error {
	return n.SubscribeShadows(ctx, pairs)
}

// Delist is now DropPublisherStubs.
func (n *Node) Delist(ctx context.Context, pairs []ShadowPair) error {
	return n.DropPublisherStubs(ctx, pairs)
}

// Shield is now CreateSubscriberStubs.
func (n *Node) Shield(ctx context.Context, schemas []string) error {
	return n.CreateSubscriberStubs(ctx, schemas)
}

// Unshield is now DropSubscriberStubs.
func (n *Node) Unshield(ctx context.Context, schemas []string, policy WaitPolicy) error {
	return n.DropSubscriberStubs(ctx, schemas, policy)
}

// Adopt is now Refresh.
func (n *Node) Adopt(ctx context.Context, r Refresh, policy WaitPolicy) error {
	return n.Refresh(ctx, r, policy)
}

// Readers is now SlotsReading.
func (n *Node) Readers(ctx context.Context, tables []uint32) ([]string, error) {
	return n.SlotsReading(ctx, tables)
}

// Restart is now RestartWorkers.
func (n *Node) Restart(ctx context.Context, slots []string, policy WaitPolicy, flaw func(error)) error {
	return n.RestartWorkers(ctx, slots, policy, flaw)
}

// Slony is now FedBySlony.
func (n *Node) Slony() bool {
	return n.FedBySlony()
}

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

// Harm is now BreakingChange.
func (f Fingerprint) Harm(earlier []Fingerprint) string {
	return f.BreakingChange(earlier)
}
