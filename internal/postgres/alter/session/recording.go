package session

import "errors"

// ErrRecorded ends an attempt that has been recorded, so that it is rolled back.
var ErrRecorded = errors.New("recorded")

// Recording is what an attempt has done, for a subscriber's trigger to do again without instep.
type Recording struct {
	// Statements are those that locked or changed something, in order.
	Statements []string
}

// Take replaces the recording with what do sends through the attempt. If do succeeds, Take fails with ErrRecorded.
func (r *Recording) Take(a *Attempt, do func() error) error {
	r.Statements = nil
	a.recording = r
	if err := do(); err != nil {
		return err
	}
	return ErrRecorded
}

// Record adds statements to the attempt's recording, if it has one, and does not run them.
func (a *Attempt) Record(statements ...string) {
	if a.recording != nil {
		a.recording.Statements = append(a.recording.Statements, statements...)
	}
}
