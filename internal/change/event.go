// Package change is the vocabulary of a stream of changes: positions, batches of rows, and the
// events that a source hands to its reader.
package change

import (
	"encoding/json"
	"time"

	"instep/internal/schema"
)

// Position is a point between two transactions in a source's log.
type Position struct {
	// Order grows along the log, and stays under 1<<56.
	Order uint64 `json:"order"`
	// Text is the position as the source's own tools show it.
	Text string `json:"text"`
	// Time is a moment on the source's clock. All that was committed before it precedes the position.
	Time time.Time `json:"time"`
	// Note is what the source needs to resume here, and to tell that its history still leads here.
	Note json.RawMessage `json:"note,omitempty"`
}

// Tx is a committed transaction.
type Tx struct {
	// ID is what a snapshot of the source knows it by.
	ID uint64
	// Order is no less than that of the position before it, and less than that of the one after.
	Order uint64
	Time  time.Time
}

// Version orders the changes to a table. A change that is replayed has the same version.
type Version struct{ Order, Ordinal uint64 }

// Before reports whether v is the earlier version.
func (v Version) Before(o Version) bool {
	return v.Order < o.Order || v.Order == o.Order && v.Ordinal < o.Ordinal
}

// Definition is a table as its source has it at some position.
type Definition struct {
	Table *schema.Table `json:"table"`
	// Problem, if set, says why the log does not hold the table's changes, and what would fix that.
	Problem string `json:"problem,omitempty"`
	// Parts are its partitions, any of which may become a table of its own.
	Parts []schema.TableID `json:"parts,omitempty"`
	// Pending says that the log does not hold its changes yet, but soon will.
	Pending bool `json:"pending,omitempty"`
	// Links are the foreign keys through which its rows change although the log does not show it.
	Links []Link `json:"links,omitempty"`
	// Note is the source's own. It is handed back on resuming.
	Note json.RawMessage `json:"note,omitempty"`
}

// Handler receives a source's events in the order of its log. All but Commit come after a Begin.
type Handler interface {
	Begin(Tx)
	// Commit ends a transaction, or else reports that the log has nothing of interest up to a position.
	Commit(order uint64) error

	// Define announces a table or a change to it.
	Define(Definition, schema.Evidence) error
	// Drop says that a table is gone, or is no longer among those wanted.
	Drop(schema.TableID) error
	// Supersede is Drop for a table whose rows live on in another, as after an online schema change.
	Supersede(schema.TableID) error
	Truncate(schema.TableID) error
	// Doubt says that the table's rows may have changed in a way that the stream cannot show.
	Doubt(id schema.TableID, why string)
	// Cascade says that a change to a parent's row may have changed rows of the table.
	Cascade(schema.TableID, Cascade)
	// CatalogScanned says that every wanted table that existed when the stream began has been defined.
	CatalogScanned()

	// Row is called for every change to a row, so that a replay counts them alike. The id is empty
	// if the change belongs to no defined table.
	Row(schema.TableID, Decoder) error
}

// Decoder decodes the change that a source is at, into the columns and types of the given table.
// It returns one or two rows, which are valid until the next event.
type Decoder interface {
	Decode(*schema.Table) ([]Row, error)
}

// Row is one row of a change.
type Row struct {
	Op     Op
	Values []schema.Value
	// Unlogged lists the places of the values that the log left out.
	Unlogged []int
}
