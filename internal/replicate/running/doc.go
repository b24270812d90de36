// Package running holds what the parts of a running copy share: its tables, its place in the stream,
// and the tasks that work beside the stream.
//
// All of it belongs to the goroutine that reads the stream, and has no locks. A task touches none of
// it, and hands its results back through Tasks.Post.
package running
