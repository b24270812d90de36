package topology

import "context"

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

// Harm is now BreakingChange.
func (f Fingerprint) Harm(earlier []Fingerprint) string {
	return f.BreakingChange(earlier)
}
