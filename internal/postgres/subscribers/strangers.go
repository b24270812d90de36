package subscribers

import (
	"errors"
	"fmt"
)

// exposure names a slot of the node's that may read a table, and feeds no subscriber that instep can change.
func (o *Orderer) exposure(n *Node, t *table, ways []carriage) string {
	for _, s := range n.strangers {
		for _, w := range ways {
			if publication := w.Publications[0]; s.mayRead(publication) {
				return fmt.Sprintf("publication %s on %s has %s, and the slot %s may feed a subscriber from it that %s", publication, n.Name, t.Name, s.Name,
					o.missing(", or pass --ignore-slot "+s.Name+" if what reads it needs no schema change"))
			}
		}
	}
	return ""
}

// missing ends a sentence about a replica that instep has no connection to.
func (o *Orderer) missing(otherWay string) string {
	if unreachable := errors.Join(o.fleet.Unreachable...); unreachable != nil {
		return "is not listed, or cannot be reached: " + unreachable.Error()
	}
	return "is not listed; list it under subscribers in a pipeline file and apply to that" + otherWay
}
