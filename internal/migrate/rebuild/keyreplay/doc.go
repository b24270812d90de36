// Package keyreplay drives a rebuild whose capture hands the keys of changed rows to this process,
// as the binary log does. They are replayed in batches, already while the rows are being copied.
//
// The invariant: a shadow row differs from the table's only while a replay of its key is still
// to come, or while the rebuild is in doubt. It rests on three rules.
//
//  1. Session.Collect returns a change only once every new read sees it. So a replay, or a chunk
//     that starts later, cannot miss it.
//  2. A chunk that started earlier may hold the old row. So a round collects, then waits for all
//     chunks started so far, then replays the keys within them. Keys beyond need no replay.
//  3. A row that collides with a stale one under a unique index is parked: left out, and replayed
//     in the next round together with its blocker. Two rows that collide in one statement's
//     snapshot are a true duplicate, and end the rebuild.
//
// Doubt is any change that cannot be traced to keys: a write logged as a statement, or all that
// happened while no process was watching. It is cleared by comparing every row and replaying those
// that differ. That is why a checkpoint holds only how far the copy has come, and why a rebuild
// resumes after a purged log or a failover as it does after a kill.
//
// Without doubt, a difference that no captured change explains means that capture misses writes.
// Repairing it would hide the next one, so it ends the rebuild.
//
// A capture that reads a log misses the writes of a session that has logging off. So the rows are
// compared again before a late swap, unless the server's count of writes shows that none was missed.
package keyreplay
