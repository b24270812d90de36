package alter

import (
	"instep/internal/migrate/rebuild"
)

const (
	// maxDirt is how many bytes of keys may wait before the capture stops reading the log.
	maxDirt = 8 << 20
	// keyOverhead is about what a map entry costs beside its key's text.
	keyOverhead = 48
)

type keySet map[rebuild.Key]struct{}

// dirt is what the log has said about the table and has not been acted on.
type dirt struct {
	keys    keySet
	lookups map[lookup]keySet // parents' keys
	sweep   bool
	doubt   string
	bytes   int
}

func newDirt() *dirt { return &dirt{keys: keySet{}, lookups: map[lookup]keySet{}} }

func (d *dirt) empty() bool { return d.bytes == 0 && !d.sweep && d.doubt == "" }

func (d *dirt) full() bool { return d.bytes >= maxDirt }

func (d *dirt) add(set keySet, key rebuild.Key) {
	if _, ok := set[key]; !ok {
		set[key] = struct{}{}
		d.bytes += len(key) + keyOverhead
	}
}

func (d *dirt) addLookup(l lookup, parent rebuild.Key) {
	if d.lookups[l] == nil {
		d.lookups[l] = keySet{}
	}
	d.add(d.lookups[l], parent)
}

func (d *dirt) merge(other *dirt) {
	for key := range other.keys {
		d.add(d.keys, key)
	}
	for l, parents := range other.lookups {
		for parent := range parents {
			d.addLookup(l, parent)
		}
	}
	d.sweep = d.sweep || other.sweep
	if other.doubt != "" {
		d.doubt = other.doubt
	}
}
