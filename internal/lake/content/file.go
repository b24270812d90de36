// Package content reads and writes what Iceberg calls content files: data files and position delete files.
//
// A row is removed by a position delete. Every delete refers to a live file, and no row is deleted
// twice, so a reader that counts from the manifests alone is right as well.
package content

import (
	"slices"

	"instep/internal/lake/warehouse"
)

// File is a data file or a position delete file.
type File struct {
	Key        string
	Rows, Size int64
	// Version is that of the schema which wrote a data file. A delete file has none.
	Version int
	Metrics Metrics
	// Snapshot has added the file, with the sequence number. Both are 0 until one has.
	Snapshot, Sequence int64
	// Removed says that the next snapshot will not have it.
	Removed bool

	// Of a data file:
	Role Role
	// Indexed says that the writer's index of keys has its rows.
	Indexed bool
	// Deleted are its deleted rows, and unlisted those of them that the next delete file must list.
	Deleted  Bitmap
	unlisted Bitmap

	// targets are the data files that a delete file refers to.
	targets []*File
}

// Metrics describe a file's columns, by field id.
type Metrics struct {
	Values, Nulls map[int]int64
	Lower, Upper  map[int][]byte
}

// Role is what a data file holds. Only a draft that is being loaded has other files than Plain ones.
type Role int

// The roles.
const (
	// Plain rows count as they are.
	Plain Role = iota
	// Loaded rows count unless their key has another.
	Loaded
	// Tombstones are the rows that the source has deleted during the load.
	Tombstones
)

// kinds begin the names of data files.
var kinds = [...]string{Plain: "rows", Loaded: "load", Tombstones: "gone"}

// RoleOf reads a role from the name of a draft's file.
func RoleOf(key string) Role { return Role(max(slices.Index(kinds[:], warehouse.KindOf(key)), 0)) }

// IsNew reports whether no snapshot has added the file yet.
func (f *File) IsNew() bool { return f.Snapshot == 0 }

// IsRemoved is for functions that take a predicate.
func IsRemoved(f *File) bool { return f.Removed }

// HasLiveRows reports whether a reader would see any row of a data file.
func (f *File) HasLiveRows() bool { return !f.Removed && f.Deleted.count != f.Rows }

// Delete deletes the row at a position, and reports whether it was live.
func (f *File) Delete(position int64) bool {
	if !f.Deleted.add(position) {
		return false
	}
	f.unlisted.add(position)
	return true
}

// Frozen returns a copy for reading, which later deletes do not change.
func (f *File) Frozen() *File {
	return &File{Key: f.Key, Rows: f.Rows, Metrics: f.Metrics, Deleted: f.Deleted.clone()}
}

// Imported returns a data file as a new one of another table, with its deletes still to be written.
func (f *File) Imported(key string, version int) *File {
	imported := &File{Key: key, Rows: f.Rows, Size: f.Size, Version: version, Metrics: f.Metrics}
	for position := range f.Deleted.all() {
		imported.Delete(position)
	}
	return imported
}

// Set is the files of a snapshot, with the changes that the next one will record.
type Set struct{ Data, Deletes []*File }

// RowsChanged reports whether rows have been added or deleted since the last snapshot.
func (s *Set) RowsChanged() bool {
	return slices.ContainsFunc(s.Data, func(f *File) bool { return f.IsNew() || f.unlisted.count > 0 })
}

// Changed reports whether the data files differ in any way from those of the last snapshot.
func (s *Set) Changed() bool { return s.RowsChanged() || slices.ContainsFunc(s.Data, IsRemoved) }

// DropRemoved forgets the files whose removal a snapshot has recorded.
func (s *Set) DropRemoved() {
	s.Data = slices.DeleteFunc(s.Data, IsRemoved)
	s.Deletes = slices.DeleteFunc(s.Deletes, IsRemoved)
}

// Counts returns the totals and the changes for the next snapshot's summary, by Iceberg's names.
func (s *Set) Counts() map[string]int64 {
	counts := map[string]int64{
		"total-data-files": 0, "total-records": 0, "total-delete-files": 0, "total-position-deletes": 0,
		"total-equality-deletes": 0, "total-files-size": 0,
	}
	tally := func(list []*File, files, rows, removal string) {
		for _, f := range list {
			var prefixes []string
			switch {
			case !f.Removed && f.IsNew():
				prefixes = []string{"total-", "added-"}
			case !f.Removed:
				prefixes = []string{"total-"}
			case !f.IsNew():
				prefixes = []string{removal}
			}
			for _, prefix := range prefixes {
				counts[prefix+files]++
				counts[prefix+rows] += f.Rows
			}
			if !f.Removed {
				counts["total-files-size"] += f.Size
			}
		}
	}
	tally(s.Data, "data-files", "records", "deleted-")
	tally(s.Deletes, "delete-files", "position-deletes", "removed-")
	return counts
}
