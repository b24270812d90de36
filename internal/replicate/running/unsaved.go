package running

import "instep/internal/replicate/contract"

// Unsaved is what the next commit must store, besides the checkpoint.
type Unsaved struct {
	// Tables are those whose state has changed, and Records any further records.
	Tables  map[*Table]bool
	Records contract.Records
	// Urgent says that the next boundary between transactions must commit.
	Urgent bool
}

// NewUnsaved returns an empty one.
func NewUnsaved() *Unsaved {
	return &Unsaved{Tables: map[*Table]bool{}, Records: contract.Records{}}
}

// Add has a table's state stored with the next routine commit.
func (u *Unsaved) Add(t *Table) { u.Tables[t] = true }

// AddUrgent has a table's state stored at the next boundary.
func (u *Unsaved) AddUrgent(t *Table) {
	u.Tables[t] = true
	u.Urgent = true
}

// PutUrgent has a record stored at the next boundary, or removed if its value is empty.
func (u *Unsaved) PutUrgent(key, value string) {
	u.Records[key] = value
	u.Urgent = true
}

// Take empties it, and returns what it held.
func (u *Unsaved) Take() Unsaved {
	taken := *u
	*u = *NewUnsaved()
	return taken
}
