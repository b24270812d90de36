package backup

import (
	"context"
	"fmt"
	"strconv"
	"sync"
)

// room is the space on each disk that no part has been promised. A full disk would stop the server's inserts.
type room struct {
	mu   sync.Mutex
	free map[string]int64
}

func (h *host) measureRoom(ctx context.Context) (*room, error) {
	rows, err := h.Strings(ctx, "SELECT name, toString(unreserved_space) FROM system.disks")
	r := &room{free: map[string]int64{}}
	for _, row := range rows {
		r.free[row[0]], _ = strconv.ParseInt(row[1], 10, 64) // one without a limit gives the highest
	}
	return r, err
}

// reserve fails unless a table's parts fit beside those of the tables before it.
func (r *room) reserve(fs folders, parts []*part) error {
	needed := map[string]int64{}
	for _, p := range parts {
		for _, piece := range p.Pieces {
			needed[fs.of(p).disk] += piece.Size
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for disk, bytes := range needed {
		if bytes > r.free[disk] {
			return fmt.Errorf("it needs %d MB on the disk %s, where %d MB are left\n  make room, or restore fewer tables with --tables", bytes/1e6+1, disk, r.free[disk]/1e6)
		}
		r.free[disk] -= bytes
	}
	return nil
}
