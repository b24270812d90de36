// Package manifest reads and writes Iceberg's manifest lists and manifests, which say what files a snapshot has.
//
// A manifest lists the data files of one version of the schema, so a file is known by the version that wrote it.
package manifest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/apache/iceberg-go"

	"instep/internal/lake/content"
	"instep/internal/lake/metadata"
	"instep/internal/lake/warehouse"
)

// Manifest lists data files of one version of the schema, or delete files.
type Manifest struct {
	// Files leaves out the entries that record a removal.
	Files []*content.File

	entry iceberg.ManifestFile
	// version is 0 for delete files.
	version int
	// stale has the next snapshot write it again.
	stale bool
}

// List is the manifests of a snapshot.
type List []*Manifest

// Reader reads manifests. A file that is missing or cannot be decoded is a warehouse.Damage.
type Reader struct{ Warehouse *warehouse.Warehouse }

// Snapshot returns a snapshot's manifests, and their files in the order in which they were added.
// It does not read the delete files.
func (r Reader) Snapshot(ctx context.Context, s metadata.Snapshot) (List, content.Set, error) {
	entries, err := r.Entries(ctx, s)
	if err != nil {
		return nil, content.Set{}, err
	}
	list := make(List, len(entries))
	err = warehouse.InParallel(ctx, len(entries), func(ctx context.Context, i int) (err error) {
		list[i], err = r.Manifest(ctx, entries[i])
		return err
	})
	if err != nil {
		return nil, content.Set{}, err
	}
	files := list.files()
	if int64(len(files.Data)+len(files.Deletes)) != s.Files() {
		return nil, content.Set{}, warehouse.Damage{Location: s.ManifestList, Err: errors.New("it does not list all files of its snapshot")}
	}
	return list, files, nil
}

func (l List) files() (files content.Set) {
	for _, m := range l {
		if m.version == 0 {
			files.Deletes = append(files.Deletes, m.Files...)
		} else {
			files.Data = append(files.Data, m.Files...)
		}
	}
	bySequence := func(a, b *content.File) int { return cmp.Compare(a.Sequence, b.Sequence) }
	slices.SortStableFunc(files.Data, bySequence)
	slices.SortStableFunc(files.Deletes, bySequence)
	return files
}

// Entries reads a snapshot's manifest list.
func (r Reader) Entries(ctx context.Context, s metadata.Snapshot) ([]iceberg.ManifestFile, error) {
	key, err := warehouse.KeyOf(s.ManifestList)
	if err != nil {
		return nil, err
	}
	data, err := r.Warehouse.Read(ctx, key)
	if err != nil {
		return nil, err
	}
	list, err := iceberg.ReadManifestList(bytes.NewReader(data))
	if err != nil {
		return nil, r.Warehouse.Damaged(key, err)
	}
	return list, nil
}

// Manifest reads the manifest of an entry in a manifest list.
func (r Reader) Manifest(ctx context.Context, entry iceberg.ManifestFile) (*Manifest, error) {
	key, err := warehouse.KeyOf(entry.FilePath())
	if err != nil {
		return nil, err
	}
	data, err := r.Warehouse.Read(ctx, key)
	if err != nil {
		return nil, err
	}
	m, err := decode(entry, data)
	if err != nil {
		return nil, r.Warehouse.Damaged(key, err)
	}
	return m, nil
}

// decode goes by the counts, so that a file which has been cut short is not taken for a shorter list.
func decode(entry iceberg.ManifestFile, data []byte) (*Manifest, error) {
	r, err := iceberg.NewManifestReader(entry, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }() // it only frees memory
	m := &Manifest{entry: entry}
	if entry.ManifestContent() == iceberg.ManifestContentData {
		m.version, err = r.SchemaID()
		if err != nil {
			return nil, err
		}
	}
	for range entry.AddedDataFiles() + entry.ExistingDataFiles() + entry.DeletedDataFiles() {
		e, err := r.ReadEntry()
		if err != nil {
			return nil, err
		}
		if e.Status() == iceberg.EntryStatusDELETED {
			continue
		}
		d := e.DataFile()
		key, err := warehouse.KeyOf(d.FilePath())
		if err != nil {
			return nil, err
		}
		m.Files = append(m.Files, &content.File{
			Key: key, Rows: d.Count(), Size: d.FileSizeBytes(), Version: m.version, Snapshot: e.SnapshotID(), Sequence: e.SequenceNum(),
			Metrics: content.Metrics{
				Values: d.ValueCounts(), Nulls: d.NullValueCounts(), Lower: d.LowerBoundValues(), Upper: d.UpperBoundValues(),
			},
		})
	}
	return m, nil
}
