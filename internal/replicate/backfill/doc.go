// Package backfill reads a table's rows from the source into a new generation, while the stream goes on.
//
// A table whose values cannot be had from the stream goes through these steps. Readers keep its last
// complete generation meanwhile.
//
//  1. Wait for its open writers, and for the stream to pass them. They may have written under an
//     earlier publication or label, so their changes must not count.
//  2. Begin a generation at the current position. Every later change goes to it.
//  3. Wait for its open writers again. A commit can be in the stream before readers see it.
//  4. Read it in chunks, each in a snapshot of its own. These rows get a lower version than streamed
//     rows: a key that has changed since step 2 gets its last change, and any other key is the same in
//     every snapshot. So chunks need no order, and can be read twice.
//  5. Show the generation once the stream has passed the last read. A schema change that any read
//     could have seen has arrived by then, and has sent the table back to step 1.
//
// In a keyless table a change adds or removes one of several equal rows, so none may count twice. Such a
// table is read in one snapshot, and the transactions that the snapshot sees are left out of the stream.
package backfill
