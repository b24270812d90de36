// Package mask decides which tables and columns a copy has, and which columns it stores as text.
//
// Its invariant is that no value of an excluded column reaches a copy. A pattern names a column, and
// names change, so:
//
//   - A column that a pattern has matched gets a mark. The mark stays through renames of the column
//     and of its table, for as long as a pattern matches the name that it had then.
//   - A column of another table that looks like an excluded one is held back too. See Originals.
//   - An exact pattern that has never matched stops the backfill of a table that it may be meant for.
package mask
