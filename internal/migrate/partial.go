package migrate

// Partial is a statement that has stopped halfway, with work that cannot be undone. Its run keeps what is
// in flight, so that the same statement goes on from there, and changes no row twice. Journals store it.
type Partial struct {
	// Digest is the statement's.
	Digest string `json:"digest"`
	// Left tells the user what it has done.
	Left string `json:"left"`
}

// advice is the lines that end a message about the run.
func (p *Partial) advice() string {
	return "\n  " + p.Left + "\n  running the same statement again goes on from there, and an edited one starts from the first row"
}

// ContinuesIn reports whether the statements begin with those of the run, up to and with its partial one.
func (r *Run) ContinuesIn(statements []Statement) bool {
	return r.Partial != nil && r.Position.Done < len(statements) && statements[r.Position.Done].Digest == r.Partial.Digest
}

// Working reports whether the run has begun a statement, and neither finished it nor given it up.
func (r *Run) Working() bool { return r.Position.InFlight != nil && r.Partial == nil }
