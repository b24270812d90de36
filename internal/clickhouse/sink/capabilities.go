package sink

import "instep/internal/replicate"

// Traits implements replicate.Sink.
func (s *Sink) Traits() replicate.Traits { return replicate.Traits{History: s.Log, NoNullArrays: true} }
