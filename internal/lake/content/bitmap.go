package content

import (
	"iter"
	"math/bits"
	"slices"
)

// Bitmap is a set of a file's rows, by position.
type Bitmap struct {
	words []uint64
	count int64
}

// Count is the number of rows in the set.
func (b *Bitmap) Count() int64 { return b.count }

// Has reports whether a row is in the set.
func (b *Bitmap) Has(row int64) bool {
	return row/64 < int64(len(b.words)) && b.words[row/64]&(1<<(row%64)) != 0
}

// add reports whether the row is new to the set.
func (b *Bitmap) add(row int64) bool {
	if b.Has(row) {
		return false
	}
	if short := int(row/64) + 1 - len(b.words); short > 0 {
		b.words = append(b.words, make([]uint64, short)...)
	}
	b.words[row/64] |= 1 << (row % 64)
	b.count++
	return true
}

func (b *Bitmap) all() iter.Seq[int64] {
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

func (b *Bitmap) clone() Bitmap { return Bitmap{slices.Clone(b.words), b.count} }

// endsBefore reports whether the set surely has no row from this one on.
func (b *Bitmap) endsBefore(row int64) bool { return row/64 >= int64(len(b.words)) }
