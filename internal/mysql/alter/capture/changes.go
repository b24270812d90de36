package capture

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql/alter/shadow"
)

const (
	// maxChangeBytes is how many bytes of keys may wait before the capture stops reading the log.
	maxChangeBytes = 8 << 20
	// keyOverhead is about what a map entry costs beside its key's text.
	keyOverhead = 48
)

type keySet map[rebuild.Key]struct{}

// changeSet is what a capture has learnt about a table, and has not handed over yet.
type changeSet struct {
	keys    keySet            // of changed rows
	lookups map[lookup]keySet // the keys of changed parents
	scan    bool              // a cascade has changed rows that only a scan can find
	doubt   string            // describes a change that cannot be turned into keys
	bytes   int               // about what the keys take
}

func newChangeSet() *changeSet { return &changeSet{keys: keySet{}, lookups: map[lookup]keySet{}} }

func (cs *changeSet) empty() bool { return cs.bytes == 0 && !cs.scan && cs.doubt == "" }

func (cs *changeSet) full() bool { return cs.bytes >= maxChangeBytes }

func (cs *changeSet) add(set keySet, key rebuild.Key) {
	if _, ok := set[key]; !ok {
		set[key] = struct{}{}
		cs.bytes += len(key) + keyOverhead
	}
}

func (cs *changeSet) addLookup(l lookup, parent rebuild.Key) {
	if cs.lookups[l] == nil {
		cs.lookups[l] = keySet{}
	}
	cs.add(cs.lookups[l], parent)
}

func (cs *changeSet) merge(other *changeSet) {
	for key := range other.keys {
		cs.add(cs.keys, key)
	}
	for l, parents := range other.lookups {
		for parent := range parents {
			cs.addLookup(l, parent)
		}
	}
	cs.scan = cs.scan || other.scan
	if other.doubt != "" {
		cs.doubt = other.doubt
	}
}

// rowKeys yields the keys of all rows that may have changed, in batches. It is nil if there are none.
func (cs *changeSet) rowKeys(ctx context.Context, s *shadow.Session) iter.Seq2[[]rebuild.Key, error] {
	if cs.bytes == 0 && !cs.scan {
		return nil
	}
	var searches []iter.Seq2[[]rebuild.Key, error]
	for l, parents := range cs.lookups {
		searches = append(searches, s.Children(ctx, l.reference(), slices.Collect(maps.Keys(parents))))
	}
	if cs.scan {
		searches = append(searches, s.ScanForeignKeys(ctx))
	}
	return func(yield func([]rebuild.Key, error) bool) {
		if !yield(slices.SortedFunc(maps.Keys(cs.keys), shorterFirst), nil) {
			return
		}
		for _, search := range searches {
			for keys, err := range search {
				if !yield(keys, err) {
					return
				}
			}
		}
	}
}

// shorterFirst puts numbers in order, so that a batch touches neighbouring pages.
func shorterFirst(a, b rebuild.Key) int {
	if len(a) != len(b) {
		return len(a) - len(b)
	}
	return strings.Compare(string(a), string(b))
}
