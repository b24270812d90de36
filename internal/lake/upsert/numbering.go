package upsert

import (
	"slices"
	"sort"

	"instep/internal/lake/content"
	"instep/internal/lake/keyindex"
)

// numbering gives each row and each deletion a number, by which the indexes of keys refer to it.
type numbering struct {
	// next is the first number that nothing has had.
	next  int64
	spans []span
}

// span is consecutive rows of a file that have consecutive numbers.
type span struct {
	first, length int64
	file          *content.File
	position      int64 // of the first row
}

// assign gives the next numbers to rows of a file, or to deletions if that is nil, and returns the first.
func (n *numbering) assign(f *content.File, position, length int64) int64 {
	first := n.next
	if f != nil && length > 0 {
		n.spans = append(n.spans, span{first, length, f, position})
	}
	n.next += length
	return first
}

// row returns the row that has a number, or no file for a deletion or a row that has been rewritten.
func (n *numbering) row(number int64) (f *content.File, position int64) {
	i := sort.Search(len(n.spans), func(i int) bool { return n.spans[i].first > number }) - 1
	if i < 0 {
		return nil, 0
	}
	s := &n.spans[i]
	if number >= s.first+s.length || s.file.Removed {
		return nil, 0
	}
	return s.file, s.position + number - s.first
}

func (n *numbering) isLive(number int64) bool {
	f, position := n.row(number)
	return f != nil && !f.Deleted.Has(position)
}

// delete reports whether the row was live.
func (n *numbering) delete(number int64) bool {
	f, position := n.row(number)
	return f != nil && f.Delete(position)
}

// role is that of the file which holds an entry's row.
func (n *numbering) role(e keyindex.Entry) content.Role {
	f, _ := n.row(e.Row())
	return f.Role
}

func (n *numbering) dropRemovedFiles() {
	n.spans = slices.DeleteFunc(n.spans, func(s span) bool { return s.file.Removed })
}
