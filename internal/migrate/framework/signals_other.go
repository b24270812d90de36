//go:build !unix

package framework

import "os"

var passedSignals = []os.Signal{os.Interrupt}

// reachesChildToo holds because a console interrupts all of its processes.
func reachesChildToo(os.Signal) bool { return true }
