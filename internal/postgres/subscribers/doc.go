// Package subscribers orders a schema change across the replicas that Postgres itself or Slony-I feeds.
//
// At every moment a subscriber must accept, with the same meaning, every row that is still on its
// way. So the source runs a transaction whole, as it was written, and each subscriber's part of it
// is divided by what it does to those rows.
//
//   - What accepts more is done before the source, furthest downstream first.
//   - What accepts less is done after the source, on each subscriber once it has caught up.
//   - What changes a name or a meaning is done at the source's commit, in the stream. The source
//     inserts a row into a published table, the signal table, and a trigger on each subscriber's side
//     of it runs statements that instep has put there beforehand. No SQL travels, and there is no
//     moment between two commits at which instep could die.
//
// A transaction that has anything of the third kind, or whose statements cannot be reordered into the
// first two, is done in the stream as a whole.
//
// Package topology finds the nodes and the links between them. A [Planner] then makes a [Plan] for
// each transaction, and changes nothing. It has these parts:
//
//   - The catalog knows each table on every node, as the script has left it so far.
//   - A statement is classified into items, each with its timing and its SQL for each subscriber.
//     ALTER TABLE and CREATE TABLE have the most rules, in alterTable and createTable.
//   - The transaction collects the items, gives each its final timing, and writes the plan.
//
// Package alter carries a plan out, with the signal's operations that are here and those of package topology.
package subscribers
