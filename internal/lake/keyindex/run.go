package keyindex

import (
	"fmt"
	"os"
	"slices"
	"sort"
	"unsafe"

	"instep/internal/blob"
)

const (
	entrySize = int(unsafe.Sizeof(Entry{}))
	// A block is the least that is read.
	blockEntries = 256
	// residentEntries is the length up to which a run needs no file.
	residentEntries = 1024
)

// run is sorted entries.
type run struct {
	length   int
	resident []Entry
	file     *os.File
	starts   []uint64 // of each block, the high half of its first hash
}

func bytesOf(entries []Entry) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(entries))), len(entries)*entrySize)
}

func (r *run) close() {
	if r.file != nil {
		r.file.Close()
	}
}

func (r *run) append(sorted []Entry) (err error) {
	for i := len(r.starts)*blockEntries - r.length; i < len(sorted); i += blockEntries {
		r.starts = append(r.starts, sorted[i].high)
	}
	r.length += len(sorted)
	if r.length <= residentEntries {
		r.resident = append(r.resident, sorted...)
		return nil
	}
	if r.file == nil {
		r.file, err = blob.Scratch()
		if err != nil {
			return err
		}
		sorted = append(r.resident, sorted...)
		r.resident = nil
	}
	if _, err := r.file.Write(bytesOf(sorted)); err != nil {
		return fmt.Errorf("cannot write the index of keys: %w\n  it takes up to 32 bytes a row; set TMPDIR to a folder with room", err)
	}
	return nil
}

// blocks returns the range of blocks that may hold a range of hashes.
func (r *run) blocks(low, high uint64) (from, to int) {
	from, _ = slices.BinarySearch(r.starts, low)
	to = from + sort.Search(len(r.starts)-from, func(i int) bool { return r.starts[from+i] > high })
	return max(from-1, 0), to
}

func (r *run) appendBlocks(to []Entry, from, until int) ([]Entry, error) {
	start, end := from*blockEntries, min(until*blockEntries, r.length)
	if r.file == nil {
		return append(to, r.resident[start:end]...), nil
	}
	held := len(to)
	to = slices.Grow(to, end-start)[:held+end-start]
	if _, err := r.file.ReadAt(bytesOf(to[held:]), int64(start)*int64(entrySize)); err != nil {
		return nil, fmt.Errorf("cannot read the index of keys: %w", err)
	}
	return to, nil
}

func firstFrom(entries []Entry, high uint64) int {
	return sort.Search(len(entries), func(i int) bool { return entries[i].high >= high })
}

func (r *run) appendRange(to []Entry, low, high uint64) ([]Entry, error) {
	held := len(to)
	from, until := r.blocks(low, high)
	to, err := r.appendBlocks(to, from, until)
	if err != nil {
		return nil, err
	}
	read := to[held:]
	end := sort.Search(len(read), func(i int) bool { return read[i].high > high })
	return append(to[:held], read[firstFrom(read, low):end]...), nil
}

func (r *run) find(keys []Entry, found func(key int, row int64)) (err error) {
	ahead := 0
	if len(keys) > len(r.starts)/2 {
		ahead = 64 // most blocks are needed, so fewer reads are quicker
	}
	var entries []Entry
	block, held := 0, 0 // the first block that may hold the key, and the first that has not been read
	for i, key := range keys {
		for block+1 < len(r.starts) && r.starts[block+1] < key.high {
			block++
		}
		until := block
		for until < len(r.starts) && r.starts[until] <= key.high {
			until++
		}
		if until > held {
			held = min(until+ahead, len(r.starts))
			entries, err = r.appendBlocks(entries[:0], block, held)
			if err != nil {
				return err
			}
		}
		for _, e := range entries[firstFrom(entries, key.high):] {
			if e.high != key.high {
				break
			}
			if e.sameKey(key) {
				found(i, e.Row())
			}
		}
	}
	return nil
}
