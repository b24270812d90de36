package migrate

// Hold says whether a table may change yet.
type Hold int

// The states of a hold. Their numbers are stored.
const (
	NotHeld Hold = iota
	Held
	Released // by a cutover; the run's next table is Held again
)

// Controls are what users have asked of a run. Every journal changes them by the rules in this file.
type Controls struct {
	Hold    Hold
	Paused  bool
	Aborted bool
}

// Command changes a run's Controls.
type Command int

// The commands.
const (
	CommandCutover Command = iota
	CommandAbort
	CommandPause
	CommandResume
)

// After returns the controls once a command has been given.
func (c Controls) After(command Command) Controls {
	switch command {
	case CommandCutover:
		if c.Hold == Held {
			c.Hold = Released
		}
	case CommandAbort:
		c.Aborted = true
	case CommandPause:
		c.Paused = true
	case CommandResume:
		c.Paused = false
	}
	return c
}

// AfterChange returns the hold once a table has changed, which uses up a cutover.
func (h Hold) AfterChange() Hold {
	if h == Released {
		return Held
	}
	return h
}

// ControlsOver returns the controls that a run has once it is stored over an earlier one, which may be nil.
// A run that resumes can add a hold or a pause, and takes back nothing that users have asked for.
func (r *Run) ControlsOver(earlier *Run) Controls {
	switch {
	case r.Status != Running:
		return Controls{}
	case earlier == nil || earlier.Status != Running:
		return r.Controls
	}
	c := earlier.Controls
	if c.Hold == NotHeld {
		c.Hold = r.Controls.Hold
	}
	c.Paused = c.Paused || r.Controls.Paused
	return c
}
