package lake

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"
)

// file is a data file or a delete file.
type file struct {
	key        string
	rows, size int64
	// version is that of the schema which wrote a data file. A delete file has none.
	version int
	stats   stats
	// snapshot added the file, with the sequence number. Both are 0 until one has.
	snapshot, sequence int64
	removed            bool

	// Of a data file:
	role role
	// dead are its deleted rows, and killed those of them that the next delete file must list.
	dead, killed bitmap
	indexed      bool

	// targets are the data files that a delete file refers to.
	targets []*file
}

// stats are by field id.
type stats struct {
	values, nulls map[int]int64
	low, high     map[int][]byte
}

// manifest lists files of one version, or delete files.
type manifest struct {
	entry   iceberg.ManifestFile
	version int
	files   []*file
	// stale has the next snapshot write it again.
	stale bool
}

// contents are the files of a snapshot.
type contents struct {
	manifests     []*manifest
	data, deletes []*file
}

func (l *Lake) readManifestList(ctx context.Context, s Snapshot) ([]iceberg.ManifestFile, error) {
	key, err := keyOf(s.ManifestList)
	if err != nil {
		return nil, err
	}
	data, err := l.read(ctx, key)
	if err != nil {
		return nil, err
	}
	list, err := iceberg.ReadManifestList(bytes.NewReader(data))
	if err != nil {
		return nil, Damage{l.locationOf(key), err}
	}
	return list, nil
}

func (l *Lake) readManifest(ctx context.Context, entry iceberg.ManifestFile) (*manifest, error) {
	key, err := keyOf(entry.FilePath())
	if err != nil {
		return nil, err
	}
	data, err := l.read(ctx, key)
	if err != nil {
		return nil, err
	}
	m, err := decodeManifest(entry, data)
	if err != nil {
		return nil, Damage{l.locationOf(key), err}
	}
	return m, nil
}

// decodeManifest goes by the counts, so that a file which has been cut short is not taken for a shorter list.
func decodeManifest(entry iceberg.ManifestFile, data []byte) (*manifest, error) {
	r, err := iceberg.NewManifestReader(entry, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }() // it only frees memory
	m := &manifest{entry: entry}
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
		key, err := keyOf(d.FilePath())
		if err != nil {
			return nil, err
		}
		m.files = append(m.files, &file{
			key: key, rows: d.Count(), size: d.FileSizeBytes(), version: m.version, snapshot: e.SnapshotID(), sequence: e.SequenceNum(),
			stats: stats{d.ValueCounts(), d.NullValueCounts(), d.LowerBoundValues(), d.UpperBoundValues()},
		})
	}
	return m, nil
}

// contents reads a snapshot's manifests, and its deletes.
func (l *Lake) contents(ctx context.Context, s Snapshot) (*contents, error) {
	c, err := l.listing(ctx, s)
	if err != nil {
		return nil, err
	}
	return c, l.readDeletes(ctx, c.data, c.deletes, func(f *file) *bitmap { return &f.dead })
}

// listing reads a snapshot's manifests. The files come in the order in which they were added.
func (l *Lake) listing(ctx context.Context, s Snapshot) (*contents, error) {
	list, err := l.readManifestList(ctx, s)
	if err != nil {
		return nil, err
	}
	c := &contents{manifests: make([]*manifest, len(list))}
	if err := inParallel(ctx, len(list), func(ctx context.Context, i int) (err error) {
		c.manifests[i], err = l.readManifest(ctx, list[i])
		return err
	}); err != nil {
		return nil, err
	}
	for _, m := range c.manifests {
		if m.version == 0 {
			c.deletes = append(c.deletes, m.files...)
		} else {
			c.data = append(c.data, m.files...)
		}
	}
	if int64(len(c.data)+len(c.deletes)) != s.Files() {
		return nil, Damage{s.ManifestList, errors.New("it does not list all files of its snapshot")}
	}
	for _, list := range [][]*file{c.data, c.deletes} {
		slices.SortStableFunc(list, func(a, b *file) int { return cmp.Compare(a.sequence, b.sequence) })
	}
	return c, nil
}

// fullManifest is the number of files from which a manifest is left alone, and new ones begin another.
const fullManifest = 64

// writeManifests lists the files for a new snapshot, and returns its manifest list. It writes again
// the manifests that lose a file, and joins new files to those that are not full.
func (w *Writer) writeManifests(ctx context.Context, s *Snapshot) (string, error) {
	groups := map[int][]*file{}
	for _, f := range slices.Concat(w.data, w.deletes) {
		if f.snapshot == 0 && !f.removed {
			groups[f.version] = append(groups[f.version], f)
		}
	}
	var kept []*manifest
	for _, m := range slices.Backward(w.manifests) {
		switch {
		case len(m.files) == 0:
		case m.stale || w.Moved() || groups[m.version] != nil && len(m.files) < fullManifest || slices.ContainsFunc(m.files, isRemoved):
			groups[m.version] = slices.Concat(m.files, groups[m.version])
		default:
			kept = append(kept, m)
		}
	}
	slices.Reverse(kept)
	for _, version := range slices.Sorted(maps.Keys(groups)) {
		for files := range slices.Chunk(groups[version], 16*fullManifest) {
			m, err := w.writeManifest(ctx, s, version, files)
			if err != nil {
				return "", err
			}
			kept = append(kept, m)
		}
	}
	var entries []iceberg.ManifestFile
	for _, m := range kept {
		entries = append(entries, m.entry)
	}
	var parent *int64
	if s.Parent != 0 {
		parent = &s.Parent
	}
	var list bytes.Buffer
	if err := iceberg.WriteManifestList(2, &list, s.ID, parent, &s.SequenceNumber, 0, entries); err != nil {
		return "", err
	}
	key := w.newKey(metadataPart, "snapshot", ".avro")
	w.manifests = kept
	return w.lake.locationOf(key), w.lake.store.Write(ctx, key, list.Bytes())
}

func isRemoved(f *file) bool { return f.removed }

func (w *Writer) writeManifest(ctx context.Context, s *Snapshot, version int, files []*file) (*manifest, error) {
	content := iceberg.ManifestContentDeletes
	fileContent := iceberg.EntryContentPosDeletes
	written := w.Schema()
	if version > 0 {
		content = iceberg.ManifestContentData
		fileContent = iceberg.EntryContentData
		written = w.Schemas[version-1]
	}
	var out bytes.Buffer
	writer, err := iceberg.NewManifestWriter(2, &out, *iceberg.UnpartitionedSpec, written.iceberg(), s.ID, iceberg.WithManifestWriterContent(content))
	if err != nil {
		return nil, err
	}
	for _, f := range files {
		builder, err := iceberg.NewDataFileBuilder(*iceberg.UnpartitionedSpec, fileContent, w.lake.locationOf(f.key), iceberg.ParquetFile, nil, nil, nil, f.rows, f.size)
		if err != nil {
			return nil, err
		}
		builder.ValueCounts(f.stats.values).NullValueCounts(f.stats.nulls).LowerBoundValues(f.stats.low).UpperBoundValues(f.stats.high)
		write := writer.Existing
		if f.removed {
			write = writer.Delete
		} else if f.snapshot == 0 {
			write = writer.Add
			f.snapshot = s.ID
			f.sequence = s.SequenceNumber
		}
		if err := write(iceberg.NewManifestEntry(iceberg.EntryStatusEXISTING, &f.snapshot, &f.sequence, &f.sequence, builder.Build())); err != nil {
			return nil, err
		}
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	key := w.newKey(metadataPart, "manifest", ".avro")
	e, err := writer.ToManifestFile(w.lake.locationOf(key), int64(out.Len()))
	if err != nil {
		return nil, err
	}
	// With its sequence numbers set, the entry can go into later lists too.
	lowest := e.MinSequenceNum()
	if lowest < 0 {
		lowest = s.SequenceNumber
	}
	entry := iceberg.NewManifestFile(2, e.FilePath(), e.Length(), 0, s.ID).Content(content).SequenceNum(s.SequenceNumber, lowest).
		AddedFiles(e.AddedDataFiles()).ExistingFiles(e.ExistingDataFiles()).DeletedFiles(e.DeletedDataFiles()).
		AddedRows(e.AddedRows()).ExistingRows(e.ExistingRows()).DeletedRows(e.DeletedRows()).Build()
	return &manifest{entry: entry, version: version, files: slices.DeleteFunc(slices.Clone(files), isRemoved)}, w.lake.store.Write(ctx, key, out.Bytes())
}
