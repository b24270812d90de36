package rebuild

import "context"

// Key identifies a row of the table. Only the engine reads it. Equal rows have equal Keys,
// whether they come from the capture or from a query.
type Key string

// Range is the keys after After, up to and including Through. An empty Key leaves that end open.
type Range struct {
	After, Through Key
}

// Checkpoint is how far the copy has come.
type Checkpoint struct {
	Through Key   `json:"through"` // every key up to here has been copied
	Copied  bool  `json:"copied"`  // every key has
	Rows    int64 `json:"rows"`
}

// Size is how large the table is, and how large its chunks may be.
type Size struct {
	Rows         int64 // an estimate
	MaxChunkRows int   // so many of the table's keys fit in memory
}

// Shadow is an engine's shadow table, created and with its capture running.
// It holds no rows beyond the checkpoint.
type Shadow interface {
	Size() Size
	// Save stores the checkpoint in the journal.
	Save(ctx context.Context, c Checkpoint) error
	// Pressure says why the servers need a pause, or "".
	Pressure(ctx context.Context) string
	// BuildIndexes builds any indexes that were left out of the copy.
	BuildIndexes(ctx context.Context) error
}

// Chunker is a connection that can cut the table into chunks.
type Chunker interface {
	// Boundary returns the key that is n rows after the given one, or "" if there are fewer.
	Boundary(ctx context.Context, after Key, n int) (Key, error)
	Close()
}
