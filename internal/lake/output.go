package lake

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"path"
	"slices"
	"strings"

	"instep/internal/blob"
	"instep/internal/change"
	"instep/internal/lake/columnar"
	"instep/internal/schema"
)

const (
	// groupSize is the memory that the rows of a row group may take.
	groupSize = 16 << 20
	// fileSize is the size at which a data file ends. It bounds one step of compaction too.
	fileSize = 64 << 20
)

// The parts of a table's folder. A draft keeps all its files in a part of its own.
const (
	dataPart     = "data"
	metadataPart = "metadata"
	draftPart    = "data-"
)

// mark is in the name of every file that instep writes. It removes no other.
const mark = "-instep-"

func isOurs(key string) bool { return strings.Contains(path.Base(key), mark) }

func randomName() string { return strings.ToLower(rand.Text()) }

// newFolder gives a table a folder that no other has had. It stays through renames.
func newFolder(name schema.Name) string {
	plain := func(text string) string {
		text = strings.Map(func(r rune) rune {
			if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
				return r
			}
			return '_'
		}, text)
		return text[:min(len(text), 64)]
	}
	return plain(name.Schema) + "/" + plain(name.Table) + "-" + randomName()[:10]
}

func (w *Writer) newKey(part, kind, extension string) string {
	if w.draft != "" {
		part = draftPart + w.draft
	}
	key := path.Join(w.folder, part, kind+mark+randomName()+extension)
	w.written = append(w.written, key)
	return key
}

// output is a Parquet file that is being written.
type output struct {
	*file
	fields  []columnar.Field
	upload  blob.Upload
	parquet *columnar.Writer
}

func (l *Lake) create(ctx context.Context, f *file, fields []columnar.Field) (*output, error) {
	upload, err := l.store.Create(ctx, f.key)
	if err != nil {
		return nil, err
	}
	o := &output{file: f, fields: fields, upload: upload}
	o.parquet, err = columnar.NewWriter(upload, fields)
	if err != nil {
		o.abandon()
		return nil, err
	}
	return o, nil
}

func (w *Writer) createData(ctx context.Context, s *Schema, r role) (*output, error) {
	return w.lake.create(ctx, &file{key: w.newKey(dataPart, r.prefix(), ".parquet"), version: s.Version, role: r}, fieldsOf(s.Columns))
}

func (o *output) write(b *change.Batch, skip []bool) error {
	if b.Len() == 0 || skip != nil && !slices.Contains(skip, false) {
		return nil
	}
	err := o.parquet.Write(b, skip)
	o.rows, o.size = o.parquet.Rows, o.parquet.Size()
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", o.key, err)
	}
	return nil
}

// abandon does nothing to a file that is finished.
func (o *output) abandon() {
	if o != nil && o.upload != nil {
		o.upload.Abandon()
		o.upload = nil
	}
}

func (o *output) finish(ctx context.Context) error {
	if err := o.parquet.Close(); err != nil {
		return fmt.Errorf("cannot write %s: %w", o.key, err)
	}
	o.size, o.stats = o.parquet.Size(), stats{map[int]int64{}, map[int]int64{}, map[int][]byte{}, map[int][]byte{}}
	for i, f := range o.fields {
		if f.Type.Array {
			continue
		}
		s := o.parquet.Stats[i]
		o.stats.values[f.ID], o.stats.nulls[f.ID] = o.rows, s.Nulls
		if stored := columnar.Stored(f.Type); s.Low <= s.High && stored.Kind != schema.Decimal {
			o.stats.low[f.ID] = binary.LittleEndian.AppendUint64(nil, uint64(s.Low))[:stored.Width()]
			o.stats.high[f.ID] = binary.LittleEndian.AppendUint64(nil, uint64(s.High))[:stored.Width()]
		}
	}
	upload := o.upload
	o.upload = nil
	return upload.Finish(ctx)
}
