package lake

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/lake/keyindex"
	"instep/internal/schema"
)

// A draft is a filling of a table that readers do not see yet. It is stored like a table, within the
// folder of the one that it will replace, and the catalog lists it apart.
//
// Loaded rows are only written down, so a load costs little more than its Parquet. They may repeat,
// and may be older than a change that came before them. All that is settled once, before the draft
// is shown, and for that it also keeps the deletions.

// role is what a draft's file holds. It begins the file's name.
type role int

const (
	plain  role = iota // rows
	loaded             // rows that count unless their key has another
	gone               // deletions
)

var prefixes = []string{plain: "rows", loaded: "load", gone: "gone"}

func (r role) prefix() string { return prefixes[r] }

func roleOf(key string) role {
	prefix, _, _ := strings.Cut(path.Base(key), mark)
	return role(max(slices.Index(prefixes, prefix), 0))
}

// NewDraft begins a draft. Home is the table that it will replace, or nil.
func (l *Lake) NewDraft(id string, table *schema.Table, home *Writer) (*Writer, error) {
	w, planner := l.blank(newFolder(table.Name)), &Table{}
	if home != nil {
		w, planner = l.blank(home.folder), &home.Table
	}
	// With the field ids that the table would give, its files can become the table's.
	plan, err := planner.Plan(table, nil)
	if err != nil {
		return nil, err
	}
	first := *plan.Schema
	first.Version, plan.Schema, w.draft = 1, &first, id
	return w, w.addSchema(plan)
}

// Hidden returns the drafts and the dropped tables of a copy, by id.
func (l *Lake) Hidden(ctx context.Context, owner string) (map[string]*Writer, error) {
	locations, err := l.Catalog.Hidden(ctx, owner)
	hidden := map[string]*Writer{}
	for id, location := range locations {
		t := l.load(ctx, schema.Name{Schema: "hidden", Table: id}, location)
		if _, damaged := errors.AsType[Damage](t.Err); t.Err != nil && !damaged {
			return nil, t.Err
		}
		w := t.Writer()
		if key, err := keyOf(location); err == nil {
			w.folder = path.Dir(path.Dir(key))
			if path.Base(path.Dir(key)) != metadataPart {
				w.draft = id
			}
		}
		w.failed, hidden[id] = t.Err, w
	}
	return hidden, err
}

// IsDraft reports whether readers have never seen it.
func (w *Writer) IsDraft() bool { return w.draft != "" }

// Shares reports whether the files of two lie in one folder.
func (w *Writer) Shares(o *Writer) bool { return w.folder == o.folder }

func (w *Writer) unsettled() bool { return w.draft != "" && !w.settled }

// ErrLoadEnded says that a table can take no more loaded rows.
var ErrLoadEnded = errors.New("its load has ended")

// Load adds the loaded rows of a batch to a draft. Several calls may run at once.
func (w *Writer) Load(ctx context.Context, b *change.Batch) error {
	skip, rows := skipping(b, change.Load)
	if rows == 0 {
		return nil
	}
	var out *output
	// A load is cancelled by itself, so its errors are not the draft's.
	if err := w.do(context.WithoutCancel(ctx), func() (err error) {
		err = ErrLoadEnded
		if w.unsettled() {
			out, err = w.createData(ctx, w.Schema(), loaded)
		}
		return harmless{err}
	}); err != nil {
		return err
	}
	defer out.abandon()
	if err := out.write(b, skip); err != nil {
		return err
	}
	if err := out.finish(ctx); err != nil {
		return err
	}
	err := w.do(ctx, func() error {
		if !w.unsettled() {
			return harmless{ErrLoadEnded}
		}
		w.data = append(w.data, out.file)
		return nil
	})
	if err != nil { // the draft may have been erased already
		_ = w.lake.store.Delete(context.WithoutCancel(ctx), []string{out.key})
	}
	return err
}

// settle resolves the changes, and ends a draft's load. Its files then hold each row once.
func (w *Writer) settle(ctx context.Context) error {
	if err := w.reconcile(ctx); err != nil || !w.unsettled() {
		return err
	}
	for _, f := range w.data {
		f.removed, f.role = f.role == gone, plain
	}
	w.settled = true
	return nil
}

// reconcile resolves the changes, and deletes what a draft has loaded so far that does not count.
// It can be repeated, and the load can go on.
func (w *Writer) reconcile(ctx context.Context) error {
	if err := w.resolve(ctx); err != nil || !w.unsettled() {
		return err
	}
	decide, needed := w.settleKey, loaded
	if len(w.Schema().Key) == 0 {
		decide, needed = w.settleBag, gone
	}
	if !slices.ContainsFunc(w.data, func(f *file) bool { return f.role == needed }) {
		return nil
	}
	w.forgetIndex()
	return w.eachRepeated(ctx, true, decide)
}

// eachRepeated gives the rows of each key that has several, from among the live ones or all.
func (w *Writer) eachRepeated(ctx context.Context, all bool, each func([]keyindex.Entry)) error {
	var x keyindex.Index
	defer x.Close()
	spans := len(w.spans)
	defer func() { w.spans = w.spans[:spans] }()
	for _, f := range w.data {
		if !f.removed {
			if err := w.indexFile(ctx, &x, f, all); err != nil {
				return err
			}
		}
	}
	return x.InOrder(ctx, func(sorted []keyindex.Entry) error {
		for entries := range keyindex.Keys(sorted) {
			if len(entries) > 1 {
				each(entries)
			}
		}
		return nil
	})
}

func (w *Writer) roleAt(e keyindex.Entry) role {
	f, _ := w.row(e.Row())
	return f.role
}

// settleKey keeps one loaded row of a key, and none if the key has changed.
func (w *Writer) settleKey(entries []keyindex.Entry) {
	taken := slices.ContainsFunc(entries, func(e keyindex.Entry) bool { return w.roleAt(e) != loaded })
	for _, e := range entries {
		if w.roleAt(e) != loaded {
			continue
		}
		if taken {
			w.kill(e.Row())
		}
		taken = taken || w.alive(e.Row())
	}
}

// settleBag has each deletion take one of the equal rows, and be used up by that.
func (w *Writer) settleBag(entries []keyindex.Entry) {
	var owed []keyindex.Entry
	for _, e := range entries {
		if w.roleAt(e) == gone && w.alive(e.Row()) {
			owed = append(owed, e)
		}
	}
	for _, e := range entries {
		if len(owed) > 0 && w.roleAt(e) != gone && w.kill(e.Row()) {
			w.kill(owed[0].Row())
			owed = owed[1:]
		}
	}
}

// Settle resolves the changes so far, and readies a draft to be shown.
func (w *Writer) Settle(ctx context.Context) error {
	if w.Failed() == nil && !w.read && !w.unsettled() && !w.Moved() {
		return nil
	}
	return w.do(ctx, func() error { return w.settle(ctx) })
}

// Fits reports whether a draft's files can become this table's: they lie in its folder, and no field
// id of theirs has meanwhile been given to other values.
func (w *Writer) Fits(draft *Writer) bool {
	present := w.Schema().Columns
	return w.Shares(draft) && !slices.ContainsFunc(draft.Schema().Columns, func(c Column) bool {
		return c.Field <= w.meta.LastColumnID && !slices.ContainsFunc(present, func(p Column) bool { return p.Field == c.Field && sameStorage(p.Type, c.Type) })
	})
}

// Adopt replaces the table's rows and schema by those of a settled draft that fits. The table keeps
// its history. If its own files are damaged, that is how it is mended.
func (w *Writer) Adopt(ctx context.Context, draft *Writer) error {
	if _, damaged := errors.AsType[Damage](w.do(ctx, func() error { return w.flush(ctx) })); damaged {
		w.forget()
		w.contents = contents{}
		w.changes = changes{}
		w.read = true
		w.failed = nil
	}
	return w.do(ctx, func() error {
		for _, f := range w.data {
			f.removed = true
		}
		w.forgetIndex()
		return w.takeOver(ctx, draft, func(f *file) (string, error) { return f.key, nil })
	})
}

// Publish makes a new table of a settled draft, in its folder.
func (w *Writer) Publish(ctx context.Context) (*Writer, error) {
	table := w.lake.blank(w.folder)
	return table, table.takeOver(ctx, w, func(f *file) (string, error) { return f.key, nil })
}

// Clone makes a new table of the rows that a table or a draft has now, with files of its own.
func (w *Writer) Clone(ctx context.Context, name schema.Name) (*Writer, error) {
	table := w.lake.blank(newFolder(name))
	return table, w.do(ctx, func() error {
		if err := w.settle(ctx); err != nil {
			return err
		}
		return table.takeOver(ctx, w, func(f *file) (string, error) {
			key := table.newKey(dataPart, plain.prefix(), ".parquet")
			return key, w.lake.missing(f.key, w.lake.store.Copy(ctx, f.key, key))
		})
	})
}

// takeOver adds another's schema and rows, and makes a snapshot. Files of its earlier versions are
// written again, since ClickHouse reads a file by the schema of the snapshot that added it.
func (w *Writer) takeOver(ctx context.Context, from *Writer, place func(*file) (string, error)) error {
	if next := *from.Schema(); len(w.Schemas) == 0 || !next.equal(w.Schema()) {
		next.Version = len(w.Schemas) + 1
		if err := w.addSchema(Plan{Schema: &next, lastField: from.meta.LastColumnID}); err != nil {
			return err
		}
	}
	var earlier []*file
	for _, f := range from.data {
		if f.removed || f.dead.count == f.rows {
			continue
		}
		if f.version != from.Schema().Version {
			earlier = append(earlier, &file{key: f.key, rows: f.rows, dead: f.dead})
			continue
		}
		key, err := place(f)
		if err != nil {
			return err
		}
		taken := &file{key: key, rows: f.rows, size: f.size, version: w.Schema().Version, stats: f.stats}
		for row := range f.dead.all() {
			taken.kill(row)
		}
		w.data = append(w.data, taken)
	}
	if err := w.rewrite(ctx, earlier, w.Schema(), nil); err != nil {
		return err
	}
	return w.snapshot(ctx, Loaded)
}

// Erase removes the files of a hidden table or draft, but for those that others in its folder need.
func (w *Writer) Erase(ctx context.Context, others []*Writer) error {
	w.Close()
	folder := w.folder
	if w.draft != "" {
		folder = path.Join(folder, draftPart+w.draft)
	} else if slices.ContainsFunc(others, func(o *Writer) bool { return o.Shares(w) && !o.IsDraft() }) {
		return nil // that table's own sweep will
	}
	if w.folder == "" {
		return nil
	}
	listed, err := w.lake.store.List(ctx, folder)
	var keys []string
	for _, e := range listed {
		if isOurs(e.Key) && !inDraft(e.Key, others) {
			keys = append(keys, e.Key)
		}
	}
	return cmp.Or(err, w.lake.store.Delete(ctx, keys))
}

func inDraft(key string, writers []*Writer) bool {
	return slices.ContainsFunc(writers, func(w *Writer) bool { return w.draft != "" && path.Dir(key) == path.Join(w.folder, draftPart+w.draft) })
}
