// Package sink keeps a copy in a lake.
//
// A name is an Iceberg table, which keeps its history through reloads. A generation begins as a draft,
// and the commit at which it is first current replaces the table's rows by the draft's. Each commit is
// one transaction of the catalog, for the records and all tables.
package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"instep/internal/change"
	"instep/internal/lake"
	"instep/internal/lake/catalog"
	"instep/internal/replicate"
	"instep/internal/schema"
)

// Config describes a copy.
type Config struct {
	Location lake.Location
	// Owner tells this copy's tables and state from those of any other in the lake.
	Owner string
	// Retention and CommitEvery have their defaults if they are 0.
	Retention, CommitEvery time.Duration
}

// remoteCommitEvery is the default on S3, where each of a commit's files is a request to pay for.
const remoteCommitEvery = 10 * time.Second

// Sink implements replicate.Sink. Until it is asked to write, it has the lake open read-only.
type Sink struct {
	Config

	mu       sync.Mutex
	lake     *lake.Lake
	writable bool
	fence    lake.Fence
	tables   map[schema.Name]*lake.Writer
	// hidden are the drafts, by their generation's id, and the dropped tables that are to be erased.
	hidden map[string]*lake.Writer
	next   *placement // what Prepare has readied
	upkeep upkeep
}

// Open connects, and changes nothing.
func Open(ctx context.Context, config Config) (*Sink, error) {
	s := &Sink{Config: config}
	s.Retention = cmp.Or(s.Retention, lake.DefaultRetention)
	if s.CommitEvery == 0 && s.Location.Remote() {
		s.CommitEvery = remoteCommitEvery
	}
	_, err := s.reader(ctx)
	return s, err
}

// reader returns the lake. One that did not exist is opened anew, since it may by now.
func (s *Sink) reader(ctx context.Context) (*lake.Lake, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lake != nil {
		return s.lake, nil
	}
	if !s.Location.Exists() {
		return nil, nil
	}
	l, err := lake.OpenReadOnly(ctx, s.Location)
	s.lake = l
	return l, fatal(err)
}

func (s *Sink) writer(ctx context.Context) (*lake.Lake, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writable {
		return s.lake, nil
	}
	l, err := lake.Open(ctx, s.Location)
	if err != nil {
		return nil, fatal(err)
	}
	if s.lake != nil {
		s.lake.Close()
	}
	s.lake, s.writable = l, true
	return l, nil
}

// Close implements replicate.Sink.
func (s *Sink) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.all() {
		w.Close()
	}
	if s.lake != nil {
		s.lake.Close()
	}
}

func (s *Sink) all() []*lake.Writer {
	return slices.AppendSeq(slices.Collect(maps.Values(s.tables)), maps.Values(s.hidden))
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// fatal marks an error of the whole lake that will not pass.
func fatal(err error) error {
	if is[catalog.Refusal](err) || errors.Is(err, fs.ErrPermission) {
		return replicate.Fatal{Err: err}
	}
	return err
}

// blame marks an error that concerns one table.
func blame(err error) error {
	switch {
	case is[lake.Damage](err), errors.Is(err, lake.ErrLoadEnded):
		return replicate.Reloadf("%v", err)
	case is[lake.Incompatible](err):
		return replicate.Fault{Err: err}
	}
	return err
}

func (s *Sink) records(ctx context.Context, kind catalog.Kind) (replicate.Records, error) {
	l, err := s.reader(ctx)
	if l == nil {
		return nil, err
	}
	return l.Catalog.Records(ctx, s.Owner, kind)
}

// Records implements replicate.Sink.
func (s *Sink) Records(ctx context.Context) (replicate.Records, error) {
	return s.records(ctx, catalog.Record)
}

// Requests implements replicate.Sink.
func (s *Sink) Requests(ctx context.Context) (replicate.Records, error) {
	return s.records(ctx, catalog.Request)
}

// Request implements replicate.Sink.
func (s *Sink) Request(ctx context.Context, key, value string) error {
	l, err := s.writer(ctx)
	if err != nil {
		return err
	}
	return l.Catalog.Commit(ctx, func(tx *catalog.Tx) error { return tx.Store(s.Owner, catalog.Request, map[string]string{key: value}) })
}

// Claim implements replicate.Sink.
func (s *Sink) Claim(ctx context.Context) (epoch uint32, _ replicate.Records, err error) {
	l, err := s.writer(ctx)
	if err != nil {
		return 0, nil, err
	}
	if _, err := s.ownTables(ctx, l); err != nil { // a refusal must come before any change
		return 0, nil, err
	}
	if err := l.Catalog.Commit(ctx, func(tx *catalog.Tx) (err error) {
		epoch, err = tx.Claim(s.Owner)
		return err
	}); err != nil {
		return 0, nil, fatal(err)
	}
	tables, err := s.ownTables(ctx, l)
	if err != nil {
		return 0, nil, err
	}
	hidden, err := l.Hidden(ctx, s.Owner)
	if err != nil {
		return 0, nil, fatal(err)
	}
	s.mu.Lock()
	s.fence = lake.Fence{Owner: s.Owner, Epoch: epoch}
	s.tables = tables
	s.hidden = hidden
	s.upkeep = newUpkeep()
	s.mu.Unlock()
	records, err := s.Records(ctx)
	return epoch, records, err
}

func (s *Sink) ownTables(ctx context.Context, l *lake.Lake) (map[schema.Name]*lake.Writer, error) {
	all, err := l.Tables(ctx)
	own := map[schema.Name]*lake.Writer{}
	for _, t := range all {
		switch ours := t.Owner() == s.Owner; {
		case ours && t.Err == nil:
			own[t.Name] = t.Writer()
		case t.Err != nil && !is[lake.Damage](t.Err) && (ours || !is[catalog.Refusal](t.Err)):
			return nil, fatal(t.Err)
		}
	}
	return own, err
}

// taken says why the copy cannot have a name that is not one of its own.
func (s *Sink) taken(ctx context.Context, name schema.Name) error {
	t, err := s.lake.Table(ctx, name)
	switch {
	case errors.Is(err, lake.ErrNoTable):
		return nil
	case t == nil || err != nil && !is[lake.Damage](err) && !is[catalog.Refusal](err):
		return err
	}
	return replicate.Fault{Err: inTheWay(t)}
}

func inTheWay(t *lake.Table) error {
	const advice = "\n  leave the table out, or give the copy a lake of its own"
	switch {
	case t.Err != nil && !t.Foreign():
		return fmt.Errorf("%w\n  restore the file, or delete the table's row from iceberg_tables in the catalog", t.Err)
	case t.Owner() != "":
		return fmt.Errorf("the lake has a table %s of the copy %s%s", t.Name, t.Owner(), advice)
	}
	return fmt.Errorf("the lake has a table %s that no pipeline made%s", t.Name, advice)
}

// Create implements replicate.Sink.
func (s *Sink) Create(ctx context.Context, g *replicate.Generation) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hidden[g.ID] != nil {
		return nil
	}
	// A table that has just been renamed is still under its old name.
	home := s.find(func(w *lake.Writer) bool { return w.Holder() == g.Table.ID })
	if home == nil {
		home = s.tables[g.Table.Name]
	}
	if s.tables[g.Table.Name] == nil {
		if err := s.taken(ctx, g.Table.Name); err != nil {
			return err
		}
	}
	draft, err := s.lake.NewDraft(g.ID, g.Table, home)
	if err != nil {
		return blame(err)
	}
	s.hidden[g.ID] = draft
	return nil
}

func (s *Sink) find(match func(*lake.Writer) bool) *lake.Writer {
	for _, w := range s.tables {
		if match(w) {
			return w
		}
	}
	return nil
}

var errLost = replicate.Reloadf("the lake no longer has its rows")

// generation returns what takes a generation's changes.
func (s *Sink) generation(g *replicate.Generation) (*lake.Writer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writerOf(g)
}

// draft is generation for a load, which runs beside the commits and so must not look into the tables.
func (s *Sink) draft(g *replicate.Generation) (*lake.Writer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.hidden[g.ID]; w != nil && w.Err == nil {
		return w, nil
	}
	return nil, errLost
}

func (s *Sink) writerOf(g *replicate.Generation) (*lake.Writer, error) {
	is := func(w *lake.Writer) bool { return w != nil && w.Generation() == g.ID && w.Holder() == g.Table.ID }
	w := s.hidden[g.ID]
	if w == nil {
		w = s.tables[g.Table.Name]
		if !is(w) {
			w = s.find(is)
		}
	}
	if w == nil || w.Err != nil {
		return nil, errLost
	}
	return w, nil
}

// Evolve implements replicate.Sink.
func (s *Sink) Evolve(ctx context.Context, from, to *replicate.Generation, fill map[schema.ColumnID]schema.Value) error {
	w, err := s.generation(from)
	if err != nil {
		return err
	}
	stored, fill, err := asStored(to.Table, w.Schema().Table(), fill)
	if err != nil {
		return err
	}
	_, err = w.Evolve(ctx, stored, fill)
	return blame(err)
}

// Write implements replicate.Sink.
func (s *Sink) Write(ctx context.Context, g *replicate.Generation, b *change.Batch) error {
	if !slices.ContainsFunc(b.Ops, change.Op.HasRow) {
		return nil
	}
	find := s.generation
	if slices.Contains(b.Ops, change.Load) {
		find = s.draft
	}
	w, err := find(g)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(b.Table.Columns, isNumber) {
		b, err = scaled(ctx, w, b)
		if err != nil {
			return blame(err)
		}
	}
	if err := w.Load(ctx, b); err != nil {
		return blame(err)
	}
	return blame(w.Apply(ctx, b))
}

// Show implements replicate.Sink. The commit has done it.
func (s *Sink) Show(context.Context, *replicate.Generation) error { return nil }

// Scan implements replicate.Sink.
func (s *Sink) Scan(ctx context.Context, g *replicate.Generation, keys *change.Batch, emit replicate.Emit) error {
	l, err := s.reader(ctx)
	if l == nil {
		return errors.Join(err, errLost)
	}
	var w *lake.Writer
	if s.fence.Owner != "" {
		w, err = s.generation(g)
	} else if t, tableErr := l.Table(ctx, g.Table.Name); errors.Is(tableErr, lake.ErrNoTable) || tableErr == nil && (t.Owner() != s.Owner || t.Generation() != g.ID) {
		err = errLost
	} else if err = tableErr; err == nil {
		w = t.Writer()
		defer w.Close()
	}
	if err != nil {
		return blame(err)
	}
	stored, _, _ := asStored(g.Table, w.Schema().Table(), nil) // only a fill can fail
	if !w.Has(stored) {
		return replicate.Reloadf("its columns in the lake have changed")
	}
	if keys != nil {
		keys = inDecimals(keys, stored)
	}
	err = w.Scan(ctx, keys, inNumbers(g.Table, stored, emit))
	if s.fence.Owner == "" && errors.Is(err, catalog.ErrConflict) {
		return replicate.Reloadf("its files were replaced while they were being read")
	}
	return blame(err)
}
