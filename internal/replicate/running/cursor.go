package running

import "instep/internal/change"

const (
	// eraShift puts the era above any order of a position.
	eraShift = 56
	// A change takes this many ordinals: its old row, its new row, and a mark that follows it.
	ordinalsPerChange = 3
	// backfillOrdinal puts a backfill's rows after every change of the transaction before it.
	backfillOrdinal = 1 << 62
	// correctionOrdinal puts a correction after the changes and the backfills that precede its boundary.
	correctionOrdinal = backfillOrdinal + backfillOrdinal/2
)

// Cursor is the copy's place in the stream. It gives every row its version, and a change that is
// replayed gets the same one again.
type Cursor struct {
	// Era is the checkpoint's, and Epoch is that of this run's claim.
	Era   uint64
	Epoch uint32
	// Order is that of the last boundary between transactions.
	Order uint64
	// Tx is the open transaction if InTx is set, and otherwise the last.
	Tx   change.Tx
	InTx bool
	// AllDefined says that the stream has defined every table that existed when it began.
	// Until then it may be replaying what an earlier run has handled.
	AllDefined bool

	ordinal     uint64
	corrections uint32
}

// Begin enters a transaction.
func (c *Cursor) Begin(tx change.Tx) {
	c.InTx = true
	c.Tx = tx
	c.ordinal = 0
}

// NextChange must be called for every change, whether or not its table is copied.
func (c *Cursor) NextChange() { c.ordinal += ordinalsPerChange }

// End leaves the transaction, if one is open, for the boundary at an order.
func (c *Cursor) End(order uint64) {
	c.InTx = false
	c.Order = order
}

// RowVersion is the version of the present change's first row, for 0, or its second, for 1.
func (c *Cursor) RowVersion(row int) change.Version {
	return change.Version{Order: c.Era<<eraShift | c.Tx.Order, Ordinal: c.ordinal + uint64(row)}
}

// MarkVersion is the version of a Truncate or a Drop that follows the present change.
func (c *Cursor) MarkVersion() change.Version { return c.RowVersion(ordinalsPerChange - 1) }

// BackfillVersion is the version of a backfill that begins at the present boundary. Every later change has a higher one.
func (c *Cursor) BackfillVersion() change.Version { return c.beforeBoundary(backfillOrdinal) }

// NextCorrectionVersion gives a version to a row that is read again at the present boundary.
func (c *Cursor) NextCorrectionVersion() change.Version {
	c.corrections++
	return c.beforeBoundary(correctionOrdinal + uint64(c.Epoch)<<32 + uint64(c.corrections))
}

func (c *Cursor) beforeBoundary(ordinal uint64) change.Version {
	return change.Version{Order: c.Era<<eraShift | (c.Order - 1), Ordinal: ordinal}
}
