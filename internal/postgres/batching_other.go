//go:build !unix

package postgres

import "net"

// wakeAt does nothing where a socket has no such option.
func wakeAt(net.Conn, int) {}
