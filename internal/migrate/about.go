package migrate

import "time"

// About is the part of a run that no query needs to look into. Every journal stores it as JSON, so
// its fields are a part of each journal's format.
type About struct {
	Tables     []string  `json:"tables"`
	Statements int       `json:"statements"`
	Holder     string    `json:"holder"`
	Failure    string    `json:"failure,omitempty"`
	Marks      Marks     `json:"marks,omitempty"`
	Partial    *Partial  `json:"partial,omitempty"`
	Ended      time.Time `json:"ended,omitzero"`
}

// About returns that part of the run.
func (r *Run) About() About {
	return About{Tables: r.Tables, Statements: r.Statements, Holder: r.Holder, Failure: r.Failure, Marks: r.Marks, Partial: r.Partial, Ended: r.Ended}
}

// Run returns a run that has not yet been given its position, controls and progress.
func (a About) Run(id, schema string, status Status) *Run {
	return &Run{
		ID:         id,
		Schema:     schema,
		Status:     status,
		Tables:     a.Tables,
		Statements: a.Statements,
		Holder:     a.Holder,
		Failure:    a.Failure,
		Marks:      a.Marks,
		Partial:    a.Partial,
		Ended:      a.Ended,
	}
}
