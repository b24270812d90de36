// Package contract says what package replicate needs of a source and of a sink. It is all that an
// engine has to import.
//
// A source implements Source. A sink implements Sink, and one of two ways to let readers see its
// tables: Transactional or ViewSwitcher. The other interfaces in capabilities.go are optional.
// The errors in errors.go tell the stream loop whether to try again, to stop one table, or to stop the copy.
//
// Optional interfaces are found by type assertion. So assert each at compile time, as in
//
//	var _ contract.Transactional = (*Sink)(nil)
//
// and never hand over a sink inside a wrapper that lacks some of its methods.
package contract
