package framework

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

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

// freeze stops processes until thaw is called.
func freeze(processes []int) (thaw func()) {
	send := func(signal syscall.Signal) {
		for _, pid := range processes {
			_ = syscall.Kill(pid, signal)
		}
	}
	send(syscall.SIGSTOP)
	return func() { send(syscall.SIGCONT) }
}

// maxLooks is how often a socket is sought among the connections. It may have yet to connect, or be of another kind.
const maxLooks = 5

// sockets remembers those that have been looked up, since the system's table of all is slow to read.
type sockets struct {
	looksLeft map[uint64]int // by inode
}

// anyNew reports whether some processes have a socket that is yet to be looked up.
func (s *sockets) anyNew(processes []int) (found bool) {
	looksLeft := map[uint64]int{}
	for _, inode := range socketsOf(processes) {
		left, seen := s.looksLeft[inode]
		if !seen {
			left = maxLooks
		}
		looksLeft[inode] = left
		found = found || left > 0
	}
	s.looksLeft = looksLeft
	return found
}

// newPeers returns the other ends of the TCP connections among those sockets.
func (s *sockets) newPeers() (peers []netip.AddrPort) {
	system, _ := procfs.NewDefaultFS()
	v4, _ := system.NetTCP()  //nolint:staticcheck // netlink is quicker, but this is read only for a new socket
	v6, _ := system.NetTCP6() //nolint:staticcheck // the same
	for _, line := range slices.Concat(v4, v6) {
		if s.looksLeft[line.Inode] <= 0 {
			continue
		}
		s.looksLeft[line.Inode] = 0
		ip, _ := netip.AddrFromSlice(line.RemAddr)
		peers = append(peers, netip.AddrPortFrom(ip, uint16(line.RemPort)))
	}
	local, _ := system.NetUNIX()
	if local != nil {
		for _, row := range local.Rows {
			s.looksLeft[row.Inode] = 0
		}
	}
	for inode := range s.looksLeft {
		s.looksLeft[inode]--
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
