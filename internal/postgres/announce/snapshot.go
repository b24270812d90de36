package announce

import (
	"slices"
	"strconv"
	"strings"
)

// Snapshot says which committed transactions a query saw.
type Snapshot struct {
	xmax    uint64
	running []uint64
}

// ParseSnapshot reads the xmin:xmax:xip,... of pg_current_snapshot. Any other text gives a snapshot that sees nothing.
func ParseSnapshot(text string) Snapshot {
	var numbers []uint64
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ':' || r == ',' }) {
		n, _ := strconv.ParseUint(field, 10, 64) // the server's own output
		numbers = append(numbers, n)
	}
	if len(numbers) < 2 {
		return Snapshot{}
	}
	return Snapshot{xmax: numbers[1], running: numbers[2:]}
}

// Sees reports whether the snapshot shows a committed transaction, whose xid has its epoch.
func (s Snapshot) Sees(xid uint64) bool { return xid < s.xmax && !slices.Contains(s.running, xid) }
