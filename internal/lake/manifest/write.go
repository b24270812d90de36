package manifest

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"

	"instep/internal/lake/content"
	"instep/internal/lake/evolution"
	"instep/internal/lake/metadata"
	"instep/internal/lake/warehouse"
)

const (
	// fullManifest is the number of files from which a manifest is left alone, and new ones begin another.
	fullManifest = 64
	// mostEntries is the number of files in one manifest.
	mostEntries = 16 * fullManifest
)

// MarkStale has the next snapshot write every manifest again.
func (l List) MarkStale() {
	for _, m := range l {
		m.stale = true
	}
}

// Writer writes the manifests of one new snapshot.
type Writer struct {
	Warehouse *warehouse.Warehouse
	Names     *warehouse.Namer
	// Schemas are all of the table's versions, from 1.
	Schemas  []*evolution.Schema
	Snapshot metadata.Snapshot
}

// Write lists the files, and returns the snapshot's manifests and the location of its manifest list.
// The new files get the snapshot's id and sequence number.
func (w *Writer) Write(ctx context.Context, previous List, files *content.Set) (List, string, error) {
	list, unlisted := previous.reuse(files)
	for _, version := range slices.Sorted(maps.Keys(unlisted)) {
		for chunk := range slices.Chunk(unlisted[version], mostEntries) {
			m, err := w.writeManifest(ctx, version, chunk)
			if err != nil {
				return nil, "", err
			}
			list = append(list, m)
		}
	}
	location, err := w.writeList(ctx, list)
	return list, location, err
}

// reuse returns the manifests that can stay as they are, and by version the files that need new ones.
// A manifest is written again if it loses a file, or if it is not full and new files can join it.
func (l List) reuse(files *content.Set) (kept List, unlisted map[int][]*content.File) {
	unlisted = map[int][]*content.File{}
	for _, f := range slices.Concat(files.Data, files.Deletes) {
		if f.IsNew() && !f.Removed {
			unlisted[f.Version] = append(unlisted[f.Version], f)
		}
	}
	for _, m := range slices.Backward(l) {
		joined := unlisted[m.version] != nil && len(m.Files) < fullManifest
		switch {
		case len(m.Files) == 0:
		case m.stale || joined || slices.ContainsFunc(m.Files, content.IsRemoved):
			unlisted[m.version] = slices.Concat(m.Files, unlisted[m.version])
		default:
			kept = append(kept, m)
		}
	}
	slices.Reverse(kept)
	return kept, unlisted
}

func (w *Writer) writeList(ctx context.Context, list List) (location string, err error) {
	var entries []iceberg.ManifestFile
	for _, m := range list {
		entries = append(entries, m.entry)
	}
	s := &w.Snapshot
	var parent *int64
	if s.Parent != 0 {
		parent = &s.Parent
	}
	var out bytes.Buffer
	if err := iceberg.WriteManifestList(2, &out, s.ID, parent, &s.SequenceNumber, 0, entries); err != nil {
		return "", err
	}
	key := w.Names.MetadataKey("snapshot", ".avro")
	return w.Warehouse.LocationOf(key), w.Warehouse.Store.Write(ctx, key, out.Bytes())
}

func (w *Writer) writeManifest(ctx context.Context, version int, files []*content.File) (*Manifest, error) {
	s := &w.Snapshot
	kind := iceberg.ManifestContentDeletes
	written := w.Schemas[len(w.Schemas)-1]
	if version > 0 {
		kind = iceberg.ManifestContentData
		written = w.Schemas[version-1]
	}
	var out bytes.Buffer
	avro, err := iceberg.NewManifestWriter(2, &out, *iceberg.UnpartitionedSpec, written.Iceberg(), s.ID, iceberg.WithManifestWriterContent(kind))
	if err != nil {
		return nil, err
	}
	for _, f := range files {
		if err := w.writeEntry(avro, f); err != nil {
			return nil, err
		}
	}
	if err := avro.Close(); err != nil {
		return nil, err
	}
	key := w.Names.MetadataKey("manifest", ".avro")
	e, err := avro.ToManifestFile(w.Warehouse.LocationOf(key), int64(out.Len()))
	if err != nil {
		return nil, err
	}
	// With its sequence numbers set, the entry can go into later lists too.
	lowest := e.MinSequenceNum()
	if lowest < 0 {
		lowest = s.SequenceNumber
	}
	entry := iceberg.NewManifestFile(2, e.FilePath(), e.Length(), 0, s.ID).Content(kind).SequenceNum(s.SequenceNumber, lowest).
		AddedFiles(e.AddedDataFiles()).ExistingFiles(e.ExistingDataFiles()).DeletedFiles(e.DeletedDataFiles()).
		AddedRows(e.AddedRows()).ExistingRows(e.ExistingRows()).DeletedRows(e.DeletedRows()).Build()
	m := &Manifest{Files: slices.DeleteFunc(slices.Clone(files), content.IsRemoved), entry: entry, version: version}
	return m, w.Warehouse.Store.Write(ctx, key, out.Bytes())
}

func (w *Writer) writeEntry(avro *iceberg.ManifestWriter, f *content.File) error {
	kind := iceberg.EntryContentPosDeletes
	if f.Version > 0 {
		kind = iceberg.EntryContentData
	}
	location := w.Warehouse.LocationOf(f.Key)
	file, err := iceberg.NewDataFileBuilder(*iceberg.UnpartitionedSpec, kind, location, iceberg.ParquetFile, nil, nil, nil, f.Rows, f.Size)
	if err != nil {
		return err
	}
	file.ValueCounts(f.Metrics.Values).NullValueCounts(f.Metrics.Nulls).LowerBoundValues(f.Metrics.Lower).UpperBoundValues(f.Metrics.Upper)
	write := avro.Existing
	switch {
	case f.Removed:
		write = avro.Delete
	case f.IsNew():
		write = avro.Add
		f.Snapshot = w.Snapshot.ID
		f.Sequence = w.Snapshot.SequenceNumber
	}
	return write(iceberg.NewManifestEntry(iceberg.EntryStatusEXISTING, &f.Snapshot, &f.Sequence, &f.Sequence, file.Build()))
}
