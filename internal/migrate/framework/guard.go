package framework

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"time"
)

const (
	// lookOften is shorter than the time that a framework takes from connecting to its first change.
	lookOften = 4 * time.Millisecond
	// lookSeldom is for a child that has shown that it uses instep.
	lookSeldom = 250 * time.Millisecond
)

// guard catches a child that connects straight to the server. It needs the system to show a process's
// TCP connections, as Linux does.
type guard struct {
	servers  []netip.AddrPort
	admitted func() bool
	tell     func(string)
	sockets  sockets
}

// newGuard leaves out a server whose name it cannot look up, which the child then cannot reach by that name either.
func newGuard(ctx context.Context, upstream []string, admitted func() bool, tell func(string)) *guard {
	g := &guard{admitted: admitted, tell: tell}
	for _, address := range upstream {
		host, portText, _ := net.SplitHostPort(address)
		port, _ := strconv.ParseUint(portText, 10, 16)
		ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		for _, ip := range ips {
			g.servers = append(g.servers, canonical(netip.AddrPortFrom(ip, uint16(port))))
		}
	}
	return g
}

// canonical gives IPv4's and IPv6's forms of one address the same value.
func canonical(address netip.AddrPort) netip.AddrPort {
	ip := address.Addr().Unmap()
	if ip == netip.IPv6Loopback() {
		ip = netip.MustParseAddr(loopback)
	}
	return netip.AddrPortFrom(ip, address.Port())
}

// check looks at a child and its own children. If one has reached the server before any has reached instep, it
// kills them all. A later connection may be meant for another database there. It returns when to look again, or nil.
func (g *guard) check(name string, child int) (again <-chan time.Time, err error) {
	processes := processTree(child)
	direct := false
	if g.sockets.anyNew(processes) {
		if !g.admitted() { // on a busy machine, a migration is quicker than the look at its socket
			thaw := freeze(processes)
			defer thaw()
		}
		direct = slices.ContainsFunc(g.sockets.newPeers(), func(remote netip.AddrPort) bool {
			return slices.Contains(g.servers, canonical(remote))
		})
	}
	switch admitted := g.admitted(); {
	case !direct && admitted:
		return time.After(lookSeldom), nil
	case !direct:
		return time.After(lookOften), nil
	case admitted:
		g.tell(name + " has also connected straight to the server; what it changes on that connection is not changed online")
		return nil, nil
	}
	for _, pid := range slices.Backward(processes) {
		if process, err := os.FindProcess(pid); err == nil {
			_ = process.Kill() // it may have just exited
		}
	}
	return nil, fmt.Errorf("%s never connected to instep: it went straight to the server, where its changes would not be online, and was stopped\n  %s", name, howToConnect)
}
