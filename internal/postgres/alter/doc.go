// Package alter changes the schema of a live PostgreSQL database. It implements migrate.Database.
//
// Each transaction of a script goes through five stages, one way. Each is a package below this one.
//
//	stage      package             takes                        gives
//	parse      parse               files of SQL                 parse.Transaction
//	rehearse   rehearsal           a statement                  rehearsal.Result: what the server did to an empty clone
//	classify   plan                that result                  plan.Decision: a method, and a recipe if the statement is slow
//	prepare    concurrent, shadow  a recipe                     commit.Adoption: the slow work is done, out of sight
//	commit     commit              transaction and adoptions    one brief commit, with its entry in the journal
//
// The command plan stops after the third stage. The command apply runs the first three for the whole script, so
// that it refuses early, and then all five for each transaction, by the tables as they are at that time.
//
// This package puts the stages in order (planner.go, execution.go), and stores how far a transaction has
// come (inflight.go). Package fanout takes the subscribers' statements through the same stages. Packages session,
// journal, catalog and pressure serve them all. None of them imports this one.
//
// Decisions and adoptions are kept by statement. That a transaction may have only one slow statement is
// the rule of plan's Transaction.Atomic. The journal's format and the swap of a shadow rely on it.
package alter
