package framework

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// Any process may exit while it is being read, so errors here only mean that there is nothing to see.

// processTree returns a process and those below it, parents first.
func processTree(root int) []int {
	tree := []int{root}
	for i := 0; i < len(tree); i++ {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", tree[i]))
		for _, list := range lists {
			text, _ := os.ReadFile(list)
			for word := range strings.FieldsSeq(string(text)) {
				if pid, err := strconv.Atoi(word); err == nil {
					tree = append(tree, pid)
				}
			}
		}
	}
	return tree
}

// sockets remembers those that have been seen connected, since the system's table of all is slow to read.
type sockets struct {
	known map[uint64]bool // by inode
}

// newPeers returns the other ends of the TCP connections that some processes have made since the last call.
func (s *sockets) newPeers(processes []int) (peers []netip.AddrPort) {
	open := socketsOf(processes)
	known := map[uint64]bool{}
	for _, inode := range open {
		known[inode] = s.known[inode]
	}
	s.known = known
	if !slices.ContainsFunc(open, func(inode uint64) bool { return !known[inode] }) {
		return nil
	}
	system, _ := procfs.NewDefaultFS()
	v4, _ := system.NetTCP()
	v6, _ := system.NetTCP6()
	for _, line := range slices.Concat(v4, v6) {
		seen, isTheirs := known[line.Inode]
		if !isTheirs || seen {
			continue
		}
		known[line.Inode] = true
		ip, _ := netip.AddrFromSlice(line.RemAddr)
		peers = append(peers, netip.AddrPortFrom(ip, uint16(line.RemPort)))
	}
	local, _ := system.NetUNIX()
	if local != nil {
		for _, row := range local.Rows {
			known[row.Inode] = true
		}
	}
	return peers
}

func socketsOf(processes []int) (inodes []uint64) {
	for _, pid := range processes {
		process, err := procfs.NewProc(pid)
		if err != nil {
			continue
		}
		targets, _ := process.FileDescriptorTargets()
		for _, target := range targets {
			var inode uint64
			if _, err := fmt.Sscanf(target, "socket:[%d]", &inode); err == nil {
				inodes = append(inodes, inode)
			}
		}
	}
	return inodes
}
