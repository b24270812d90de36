// Package rebuild changes a table by filling a shadow of it and swapping the two.
//
// Rows never pass through this process. The server copies key ranges into the shadow, and a
// capture notes the keys of the rows that change meanwhile. Each such key is replayed: its shadow
// row is deleted and read again from the table. No read of the table takes a row lock.
//
// Every rebuild has the same phases: copy, index, compare, hold and swap. Phases has what they share,
// which is the chunks, the throttle and the retries. Two drivers put them in order:
//
//   - Run is for a server that keeps the changed keys in a table and replays them itself, as Postgres does.
//   - keyreplay.Run is for a capture that hands the keys to this process, as on MySQL and MariaDB.
package rebuild
