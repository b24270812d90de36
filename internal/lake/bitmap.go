package lake

import (
	"iter"
	"math/bits"
)

// bitmap is a set of a file's rows.
type bitmap struct {
	words []uint64
	count int64
}

func (b *bitmap) has(row int64) bool {
	return row/64 < int64(len(b.words)) && b.words[row/64]&(1<<(row%64)) != 0
}

// add reports whether the row is new to the set.
func (b *bitmap) add(row int64) bool {
	if b.has(row) {
		return false
	}
	if short := int(row/64) + 1 - len(b.words); short > 0 {
		b.words = append(b.words, make([]uint64, short)...)
	}
	b.words[row/64] |= 1 << (row % 64)
	b.count++
	return true
}

func (b *bitmap) all() iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for i, word := range b.words {
			for ; word != 0; word &= word - 1 {
				if !yield(int64(64*i + bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}
