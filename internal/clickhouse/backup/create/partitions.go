package create

import (
	"slices"
	"sync"

	"instep/internal/clickhouse/backup/manifest"
)

// partitionFilter applies --partitions, and remembers which of them have matched. It is safe for concurrent use.
type partitionFilter struct {
	wanted []string

	mu      sync.Mutex
	matched map[string]bool
}

func newPartitionFilter(wanted []string) *partitionFilter {
	return &partitionFilter{wanted: wanted, matched: map[string]bool{}}
}

// keep returns the parts of the wanted partitions. Values has each partition's, by its id.
func (f *partitionFilter) keep(parts []*manifest.Part, values map[string]string) []*manifest.Part {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(parts, func(p *manifest.Part) bool {
		id := p.ParsedName().Partition
		for _, text := range f.wanted {
			if manifest.NamesPartition(text, id, values[id]) {
				f.matched[text] = true
			}
		}
		return !manifest.HasPartition(f.wanted, id, values[id])
	})
}

// unmatched returns the wanted partitions that no part was in.
func (f *partitionFilter) unmatched() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.wanted), func(text string) bool { return f.matched[text] })
}
