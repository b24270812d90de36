package sink

import "instep/internal/replicate"

// Traits implements replicate.Sink.
func (s *Sink) Traits() replicate.Traits {
	return replicate.Traits{Atomic: true, Versioned: true, CommitEvery: s.CommitEvery}
}
