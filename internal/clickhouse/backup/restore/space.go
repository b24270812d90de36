package restore

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
)

// freeSpace is the space on each disk that no part has been promised. A full disk would stop the server's inserts.
type freeSpace struct {
	mu   sync.Mutex
	free map[string]int64
}

func measureFreeSpace(ctx context.Context, h *host.Host) (*freeSpace, error) {
	rows, err := h.DB.Strings(ctx, "SELECT name, toString(unreserved_space) FROM system.disks")
	s := &freeSpace{free: map[string]int64{}}
	for _, row := range rows {
		s.free[row[0]], _ = strconv.ParseInt(row[1], 10, 64) // one without a limit gives the highest
	}
	return s, err
}

// reserve fails unless a table's parts fit beside those of the tables before it.
func (s *freeSpace) reserve(to folders, parts []*manifest.Part) error {
	needed := map[string]int64{}
	for _, p := range parts {
		needed[to.of(p).disk] += p.Size()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for disk, bytes := range needed {
		if bytes > s.free[disk] {
			return fmt.Errorf("it needs %d MB on the disk %s, where %d MB are left\n  make room, or restore fewer tables with --tables",
				bytes/1e6+1, disk, s.free[disk]/1e6)
		}
		s.free[disk] -= bytes
	}
	return nil
}
