// Package toast writes the stream's rows to a sink, and first fills in the values that the source's log
// leaves out. Postgres leaves out a large (TOAST) value that an update has not changed, and generated
// columns. A row that lacks such a value is called partial here, and any other whole.
//
// Where a value comes from depends on the sink:
//
//   - A mirror takes it from the source as it is now (source.go). That may be a later value, but the
//     stream then brings the later change too.
//   - A KeyReader first takes it from the row's last state in the copy (copy.go), which is exact.
//   - If the source has dropped the table by now, only the copy is left to ask (dropped.go).
//   - A change log shows each change for good, so it takes only a value that is proven (log.go).
package toast
