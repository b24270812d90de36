// Package resend decides what to do with DDL that a framework sends for the second time.
//
// Where each DDL statement commits by itself, a framework that is interrupted has no trace of how far its
// migration came, and sends it again from the start. A Record holds the DDL of that unfinished migration.
//
//   - A step is stored before its statement is sent, with the definitions of its objects, and again afterwards.
//     If it was cut short, it took effect exactly if those definitions have changed.
//   - A step belongs to one state of the framework's history table. So the commit that ends a migration also
//     ends its steps, whoever makes it, and a migration that is rolled back and applied again does run.
//   - A statement is answered from its step only while the catalog shows the step's effect, or shows what
//     later steps have made of it. See effect.go.
//   - A framework chooses its DDL by the catalog. Django adds a foreign key back only if it has found one to drop.
//     So a step also holds the answers to the catalog queries before it, and the resend is given those. It then
//     sends what it sent the first time. If it still leaves a step out, the user is told.
//   - A migration may have been edited, so that those answers have misled it. It is then refused once. See edit.go.
//
// DML is not recorded, and so is repeated. So is a DROP TABLE IF EXISTS that clears the way for it.
//
// A proxy opens one Record for all of its connections. It calls Recall and Note around a query of the catalog,
// and Begin before a DDL statement, once that session's transaction has been committed:
//
//	attempt, err := record.Begin(ctx, statement)
//	switch {
//	case attempt.Answered: // report success, and send nothing
//	case attempt.Slow:     // migrate.Apply with attempt.Options(opts), then Finish, or Fail if it has left no run
//	default:               // send it, then Finish or FinishLater, or Fail if the server has refused it
//	}
//
// An attempt whose outcome is unknown, or that can be resumed, gets neither Finish nor Fail.
package resend
