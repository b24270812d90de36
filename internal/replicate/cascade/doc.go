// Package cascade follows the rows that a foreign key changes. MySQL logs the change to the parent and
// nothing of its children, so only the parent's values are known. Two steps make up for that.
//
//  1. Propagate. Before the stream's rows are written, the children that have those values are looked
//     for in the copy and among the rows in hand. Theirs are the values for the grandchildren, and so on.
//  2. Repair. After they are written, each child that the copy has with such a value is read again from
//     the source, and corrected. A child whose key the cascade changed is found there by the new value.
//
// Where values do not tell the children, all rows of the table are compared with the source.
//
// A correction may be ahead of the stream, which would then miss the row in step 1. So such rows
// are remembered, and count as children of every cascade until the stream has passed the read.
package cascade
