//go:build !linux

package framework

import "net/netip"

func processTree(root int) []int { return []int{root} }

// sockets sees no connection on this system.
type sockets struct{}

func (*sockets) newPeers([]int) []netip.AddrPort { return nil }
