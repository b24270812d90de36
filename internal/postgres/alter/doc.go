// Package alter changes the schema of a live PostgreSQL database. It implements migrate.Database.
//
// Each transaction of a script goes through five stages, one way. Each is a package below this one.
//
//	stage      package             takes                        gives
//	parse      parse               files of SQL                 parse.Transaction
//	rehearse   rehearsal           a statement                  rehearsal.Result: what the server did to an empty clone
//	classify   plan                those results                plan.Transaction: each statement's method, and the recipes
//	prepare    concurrent, shadow  the recipes                  commit.Adoptions: the slow work is done, out of sight
//	commit     commit              transaction and adoptions    one brief commit, with its entry in the journal
//
// The command plan stops after the third stage. The command apply runs the first three for the whole script, so
// that it refuses early, and then all five for each transaction, by the tables as they are at that time.
//
// This package puts the stages in order (planner.go, execution.go, prepare.go), and stores how far a transaction has
// come (inflight.go). Package fanout takes the subscribers' statements through the same stages. Packages session,
// journal, catalog and pressure serve them all. None of them imports this one.
package alter
