// Package maintenance decides which files a table should compact, and which are orphans that a sweep
// may remove. It changes nothing; a lake.Writer acts on its answers.
package maintenance

import (
	"cmp"
	"math/bits"
	"slices"

	"instep/internal/lake/content"
	"instep/internal/lake/metadata"
)

const (
	// Files are merged once so many are of one order of size, so a row is written again only a few times.
	mergeWidth = 8
	// With so many, or with half of a file deleted, compaction no longer waits for its budget.
	overdueWidth = 128
	// fewDeleted is the number of deleted rows that is not worth a rewrite.
	fewDeleted = 1000
)

// isSmall reports whether a file is worth merging with others.
func isSmall(f *content.File) bool { return f.Size < content.TargetFileSize/2 }

// FullCompaction returns the data files to rewrite so that no deleted row is left, and no two small files.
func FullCompaction(data []*content.File) []*content.File {
	files := slices.DeleteFunc(slices.Clone(data), func(f *content.File) bool { return f.Deleted.Count() == 0 && !isSmall(f) })
	if len(files) == 1 && files[0].Deleted.Count() == 0 {
		return nil
	}
	return files
}

// MayNeedCompaction reports false if the summary alone shows that CompactionStep would return nothing.
func MayNeedCompaction(s metadata.Snapshot) bool {
	return s.Files() >= mergeWidth || s.DeletedRows() >= fewDeleted
}

// CompactionStep returns the data files to rewrite next, which fill about one new file at most.
// Unless they are overdue, they are within a budget of bytes.
func CompactionStep(data []*content.File, budget int64) []*content.File {
	s := step{budget: budget}
	var tiers [22][]*content.File // each has sizes eight times those of the one before, from 64 kB
	for _, f := range data {
		if isSmall(f) {
			tier := (bits.Len64(uint64(f.Size>>16)) + 2) / 3
			tiers[tier] = append(tiers[tier], f)
		}
	}
	for _, tier := range tiers {
		if len(tier) >= mergeWidth {
			s.offer(tier, len(tier) >= overdueWidth)
		}
	}
	for _, f := range data {
		if deleted := f.Deleted.Count(); deleted >= fewDeleted && deleted >= f.Rows/5 && !slices.Contains(s.files, f) {
			s.offer([]*content.File{f}, deleted >= f.Rows/2)
		}
	}
	slices.SortStableFunc(s.files, func(a, b *content.File) int { return cmp.Compare(a.Sequence, b.Sequence) })
	return s.files
}

// step is the files that one step of compaction has chosen so far.
type step struct {
	files        []*content.File
	size, budget int64
}

// offer adds as many files of a group as fill the new file, if they are overdue or within the budget.
func (s *step) offer(group []*content.File, overdue bool) {
	size := s.size
	for i, f := range group {
		size += f.Size
		if size >= content.TargetFileSize {
			group = group[:i+1]
			break
		}
	}
	if s.size < content.TargetFileSize && (overdue || size <= s.budget) {
		s.files = append(s.files, group...)
		s.size = size
	}
}
