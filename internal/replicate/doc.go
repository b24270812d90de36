// Package replicate keeps a copy of a source's tables right through schema changes and crashes. It
// reads the source's CDC stream, writes the rows to a sink, and commits checkpoints. It holds no SQL.
//
// # Invariants
//
//   - A copy stores its own state: a position, and each table's definition at that position.
//   - State is committed between transactions, after the rows before it are written, and before any view
//     moves, any column is dropped or the source may forget its log.
//   - A restart replays from that position. The replay is harmless because a row gets the same version
//     each time, and because all that a sink does before a commit is to add and widen.
//   - Readers see a table's last complete generation until the next one is complete.
//   - An error that concerns one table stops only that table.
//
// # Where to read
//
// Copy.Run connects, and starts again after an error. start.go claims the copy and builds a follower,
// which is the stream loop and hands each event to one of its parts:
//
//	writer      gathers rows and writes them in batches
//	committer   stores checkpoints, moves views and sweeps
//	definer     follows schema changes, in place or by a backfill
//	masker      applies exclude_columns and text_columns to a definition
//	dropper     keeps the last rows of dropped tables
//	unfollowed  keeps the tables that the stream has lost, though nobody dropped them
//
// The packages below this one are, from the bottom up:
//
//	contract    what a source and a sink must implement; sinktest tests a sink against it
//	mask        which tables and columns are copied
//	typing      which types the copy's columns get
//	state       the stored records
//	progress    events and figures for the user
//	rowio       reading snapshots and writing bounded batches
//	toast       filling in the values that the log leaves out
//	running     the tables and the place in the stream, which a run's parts share
//	backfill    reading a table while the stream goes on
//	cascade     following foreign keys whose effects the log does not show
//	preview     what a run would do, for check and plan
//	verify      comparing a copy with its source
package replicate
