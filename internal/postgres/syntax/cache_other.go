//go:build !unix

package syntax

// useCache does nothing where it cannot tell who may write to the cache.
func useCache() {}
