// Package keyindex finds the rows that have a key, among far more than fit in memory.
//
// It stores 16 bytes a row in temporary files: 88 bits of a hash of the key, and the row's number.
// Keys with equal hashes count as equal. The hash has a random seed, so whatever the keys, the chance
// that any two of a billion collide is about one in 600 million.
//
// The files are sorted runs, each longer than all later ones together. Hashes are spread evenly, so a
// sort is one pass into buckets, and a merge sorts one range of hashes at a time.
package keyindex

import (
	"cmp"
	"context"
	"hash/maphash"
	"iter"
	"math"
	"math/bits"
	"slices"
)

// rowBits of an entry hold its row.
const rowBits = 40

// MostRows is the first number that a row cannot have.
const MostRows int64 = 1 << rowBits

// Entry is a key's hash and a row.
type Entry struct{ high, low uint64 }

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// NewEntry hashes a key.
func NewEntry(key []byte, row int64) Entry {
	return Entry{maphash.Bytes(seeds[0], key), maphash.Bytes(seeds[1], key)<<rowBits | uint64(row)}
}

// Row is the entry's row.
func (e Entry) Row() int64 { return int64(e.low % (1 << rowBits)) }

func (e Entry) sameKey(o Entry) bool { return e.high == o.high && e.low>>rowBits == o.low>>rowBits }

func compare(a, b Entry) int { return cmp.Or(cmp.Compare(a.high, b.high), cmp.Compare(a.low, b.low)) }

// Sort returns the entries with those of a key together, in the order of their rows.
func Sort(entries []Entry) []Entry { return new(sorter).sort(entries, 0) }

// Keys yields the entries of each key in a sorted list.
func Keys(sorted []Entry) iter.Seq[[]Entry] {
	return func(yield func([]Entry) bool) {
		for start, end := 0, 1; start < len(sorted); start, end = end, end+1 {
			for end < len(sorted) && sorted[end].sameKey(sorted[start]) {
				end++
			}
			if !yield(sorted[start:end]) {
				return
			}
		}
	}
}

// sorter keeps its memory from one sort to the next.
type sorter struct {
	sorted []Entry
	ends   []uint32
}

// sort takes entries whose hashes begin with the same bits. The result lasts until the next call.
func (s *sorter) sort(entries []Entry, shared int) []Entry {
	width := max(bits.Len(uint(len(entries)))-1, 1)
	bucket := func(e Entry) uint64 { return e.high << shared >> (64 - width) }
	s.sorted = slices.Grow(s.sorted[:0], len(entries))[:len(entries)]
	s.ends = slices.Grow(s.ends[:0], 1<<width)[:1<<width]
	clear(s.ends)
	for _, e := range entries {
		s.ends[bucket(e)]++
	}
	var start uint32
	for i, n := range s.ends {
		s.ends[i] = start
		start += n
	}
	for _, e := range entries {
		end := &s.ends[bucket(e)]
		s.sorted[*end] = e
		*end++
	}
	start = 0
	for _, end := range s.ends {
		if end-start > 1 {
			slices.SortFunc(s.sorted[start:end], compare)
		}
		start = end
	}
	return s.sorted
}

// heldEntries is how many are sorted at once.
const heldEntries = 1 << 18

// Index is a set of entries. It is not safe for concurrent use.
type Index struct {
	// Wanted, if set, reports whether a row must still be found. A merge leaves the others out.
	Wanted func(row int64) bool

	unsorted []Entry
	runs     []*run
}

// Close frees the index's files, and leaves it empty.
func (x *Index) Close() {
	for _, r := range x.runs {
		r.close()
	}
	x.runs = nil
	x.unsorted = nil
}

// Add adds an entry.
func (x *Index) Add(ctx context.Context, e Entry) error {
	x.unsorted = append(x.unsorted, e)
	if len(x.unsorted) < heldEntries {
		return nil
	}
	if err := x.spill(); err != nil {
		return err
	}
	// Few merges make for a quick build, and few runs for few open files.
	const fanIn = 128
	if from := len(x.runs) - fanIn; from >= 0 && x.runs[from].length <= heldEntries {
		return x.merge(ctx, from)
	}
	return nil
}

func (x *Index) spill() error {
	if len(x.unsorted) == 0 {
		return nil
	}
	r := &run{}
	x.runs = append(x.runs, r)
	err := r.append(Sort(x.unsorted))
	x.unsorted = x.unsorted[:0]
	return err
}

// Tidy frees the memory that adding took, and merges the runs that are too alike in length.
func (x *Index) Tidy(ctx context.Context) error {
	if err := x.spill(); err != nil {
		return err
	}
	x.unsorted = nil
	from := len(x.runs)
	after := 0
	for i, r := range slices.Backward(x.runs) {
		if r.length < after {
			from = i
		}
		after += r.length
	}
	if from == len(x.runs) {
		return nil
	}
	return x.merge(ctx, from)
}

func (x *Index) merge(ctx context.Context, from int) error {
	merged := &run{}
	err := inOrder(ctx, x.runs[from:], func(sorted []Entry) error {
		if x.Wanted != nil {
			sorted = slices.DeleteFunc(sorted, func(e Entry) bool { return !x.Wanted(e.Row()) })
		}
		return merged.append(sorted)
	})
	if err != nil {
		merged.close()
		return err
	}
	for _, r := range x.runs[from:] {
		r.close()
	}
	x.runs = append(x.runs[:from], merged)
	return nil
}

// inOrder gives all entries of some runs, sorted, a range of hashes at a time.
func inOrder(ctx context.Context, runs []*run, each func(sorted []Entry) error) (err error) {
	total := 0
	for _, r := range runs {
		total += r.length
	}
	shared := bits.Len(uint(total / (heldEntries / 4))) // small enough for the processor's cache
	var s sorter
	var entries []Entry
	for prefix := range uint64(1) << shared {
		low := prefix << (64 - shared)
		entries = entries[:0]
		for _, r := range runs {
			entries, err = r.appendRange(entries, low, low|math.MaxUint64>>shared)
			if err != nil {
				return err
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := each(s.sort(entries, shared)); err != nil {
			return err
		}
	}
	return nil
}

// InOrder gives all entries, sorted, in pieces that never divide those of a key. A piece is the
// caller's to change until it returns.
func (x *Index) InOrder(ctx context.Context, each func(sorted []Entry) error) error {
	if len(x.runs) == 0 {
		return each(Sort(x.unsorted))
	}
	if err := x.spill(); err != nil {
		return err
	}
	return inOrder(ctx, x.runs, each)
}

// Find gives the rows that have each of some keys, which must be sorted and distinct.
func (x *Index) Find(ctx context.Context, keys []Entry, found func(key int, row int64)) error {
	if err := x.Tidy(ctx); err != nil {
		return err
	}
	for _, r := range x.runs {
		if err := r.find(keys, found); err != nil {
			return err
		}
	}
	return nil
}
