// Package recorder runs a client's statements so that none keeps the application out of a table for long.
//
// Every transaction is recorded, so that it can be rolled back behind the client's back and replayed in another place:
//
//   - It begins live, on the client's own session. Once it has DDL its lock waits are bounded and retried.
//   - It moves to a dry run when it alters a large table, or when the application has waited too long for its
//     locks. At COMMIT the record is then one migrate.Apply.
//   - It moves back if the dry run cannot answer a statement, provided that nothing in it is slow.
//   - If an interrupted run has committed it, it is only answered, from what that run has stored.
//
// A replay must give the answers that the client has seen. So the values that defaults have generated are pinned.
package recorder
