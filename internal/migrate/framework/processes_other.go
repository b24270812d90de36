//go:build !linux

package framework

import "net/netip"

func processTree(root int) []int { return []int{root} }

// sockets sees no connection on this system.
type sockets struct{}

func (*sockets) anyNew([]int) bool { return false }

func (*sockets) newPeers() []netip.AddrPort { return nil }

func freeze([]int) (thaw func()) { return func() {} }
