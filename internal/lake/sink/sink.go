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
	"slices"
	"sync"
	"time"

	"instep/internal/change"
	"instep/internal/lake"
	"instep/internal/lake/catalog"
	"instep/internal/lake/metadata"
	"instep/internal/lake/warehouse"
	"instep/internal/replicate/contract"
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

// Sink implements contract.Sink. Until it is asked to write, it has the lake open read-only.
type Sink struct {
	config Config

	mu       sync.Mutex
	lake     *lake.Lake
	writable bool
	// The rest is set by Claim.
	fence    lake.Fence
	writers  writers
	prepared *placement // for the next commit
	schedule schedule
}

// Open connects, and changes nothing.
func Open(ctx context.Context, config Config) (*Sink, error) {
	config.Retention = cmp.Or(config.Retention, metadata.DefaultRetention)
	if config.CommitEvery == 0 && config.Location.Remote() {
		config.CommitEvery = remoteCommitEvery
	}
	s := &Sink{config: config}
	_, err := s.openReadable(ctx)
	return s, err
}

// openReadable returns the lake, or nil if there is none. One that did not exist is opened anew, since it may by now.
func (s *Sink) openReadable(ctx context.Context) (*lake.Lake, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lake != nil {
		return s.lake, nil
	}
	if !s.config.Location.Exists() {
		return nil, nil
	}
	l, err := lake.OpenReadOnly(ctx, s.config.Location)
	s.lake = l
	return l, fatal(err)
}

// openWritable returns the lake, which it makes if need be.
func (s *Sink) openWritable(ctx context.Context) (*lake.Lake, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writable {
		return s.lake, nil
	}
	l, err := lake.Open(ctx, s.config.Location)
	if err != nil {
		return nil, fatal(err)
	}
	if s.lake != nil {
		s.lake.Close()
	}
	s.lake = l
	s.writable = true
	return l, nil
}

// Close implements contract.Sink.
func (s *Sink) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.writers.all() {
		w.Close()
	}
	if s.lake != nil {
		s.lake.Close()
	}
}

func (s *Sink) records(ctx context.Context, kind catalog.Kind) (contract.Records, error) {
	l, err := s.openReadable(ctx)
	if l == nil {
		return nil, err
	}
	return l.Catalog.Records(ctx, s.config.Owner, kind)
}

// Records implements contract.Sink.
func (s *Sink) Records(ctx context.Context) (contract.Records, error) {
	return s.records(ctx, catalog.Record)
}

// Requests implements contract.Sink.
func (s *Sink) Requests(ctx context.Context) (contract.Records, error) {
	return s.records(ctx, catalog.Request)
}

// Request implements contract.Sink.
func (s *Sink) Request(ctx context.Context, key, value string) error {
	l, err := s.openWritable(ctx)
	if err != nil {
		return err
	}
	return l.Catalog.Commit(ctx, func(tx *catalog.Tx) error {
		return tx.Store(s.config.Owner, catalog.Request, map[string]string{key: value})
	})
}

// Claim implements contract.Sink.
func (s *Sink) Claim(ctx context.Context) (epoch uint32, _ contract.Records, err error) {
	l, err := s.openWritable(ctx)
	if err != nil {
		return 0, nil, err
	}
	if _, err := s.ownTables(ctx, l); err != nil { // a refusal must come before any change
		return 0, nil, err
	}
	err = l.Catalog.Commit(ctx, func(tx *catalog.Tx) (err error) {
		epoch, err = tx.Claim(s.config.Owner)
		return err
	})
	if err != nil {
		return 0, nil, fatal(err)
	}
	tables, err := s.ownTables(ctx, l)
	if err != nil {
		return 0, nil, err
	}
	hidden, err := l.Hidden(ctx, s.config.Owner)
	if err != nil {
		return 0, nil, fatal(err)
	}
	s.mu.Lock()
	s.fence = lake.Fence{Owner: s.config.Owner, Epoch: epoch}
	s.writers = writers{tables: tables, hidden: hidden}
	s.schedule = newSchedule()
	s.mu.Unlock()
	records, err := s.Records(ctx)
	return epoch, records, err
}

func (s *Sink) ownTables(ctx context.Context, l *lake.Lake) (map[schema.Name]*lake.Writer, error) {
	all, err := l.Tables(ctx)
	own := map[schema.Name]*lake.Writer{}
	for _, t := range all {
		switch ours := t.Owner() == s.config.Owner; {
		case ours && t.Err == nil:
			own[t.Name] = t.Writer()
		case t.Err != nil && !warehouse.IsDamage(t.Err) && (ours || !contract.Is[catalog.Refusal](t.Err)):
			return nil, fatal(t.Err)
		}
	}
	return own, err
}

// Create implements contract.Sink.
func (s *Sink) Create(ctx context.Context, g *contract.Generation) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writers.hidden[g.ID] != nil {
		return nil
	}
	if err := s.writers.checkName(ctx, s.lake, g.Table.Name); err != nil {
		return err
	}
	// A table that has just been renamed is still under its old name.
	replaced := s.writers.find(func(w *lake.Writer) bool { return w.Table.SourceTable() == g.Table.ID })
	if replaced == nil {
		replaced = s.writers.tables[g.Table.Name]
	}
	draft, err := s.lake.NewDraft(g.ID, g.Table, replaced)
	if err != nil {
		return classify(err)
	}
	s.writers.hidden[g.ID] = draft
	return nil
}

// writerOf returns what takes a generation's changes.
func (s *Sink) writerOf(g *contract.Generation) (*lake.Writer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writers.of(g)
}

// draftOf is writerOf for a load, which runs beside the commits and so must not look into the tables.
func (s *Sink) draftOf(g *contract.Generation) (*lake.Writer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.writers.hidden[g.ID]; w != nil && w.Table.Err == nil {
		return w, nil
	}
	return nil, errLost
}

// Evolve implements contract.Sink.
func (s *Sink) Evolve(ctx context.Context, from, to *contract.Generation, fill map[schema.ColumnID]schema.Value) error {
	w, err := s.writerOf(from)
	if err != nil {
		return err
	}
	stored, fill, err := asStored(to.Table, w.Table.Schema().Table(), fill)
	if err != nil {
		return err
	}
	_, err = w.Evolve(ctx, stored, fill)
	return classify(err)
}

// Write implements contract.Sink.
func (s *Sink) Write(ctx context.Context, g *contract.Generation, b *change.Batch) error {
	if !slices.ContainsFunc(b.Ops, change.Op.HasRow) {
		return nil
	}
	find := s.writerOf
	if slices.Contains(b.Ops, change.Load) {
		find = s.draftOf
	}
	w, err := find(g)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(b.Table.Columns, isNumber) {
		b, err = scaled(ctx, w, b)
		if err != nil {
			return classify(err)
		}
	}
	if err := w.Load(ctx, b); err != nil {
		return classify(err)
	}
	return classify(w.Apply(ctx, b))
}

// Scan implements contract.Sink.
func (s *Sink) Scan(ctx context.Context, g *contract.Generation, keys *change.Batch, emit contract.Emit) error {
	l, err := s.openReadable(ctx)
	if l == nil {
		return errors.Join(err, errLost)
	}
	if s.fence.Owner == "" {
		return s.scanCommitted(ctx, l, g, keys, emit)
	}
	w, err := s.writerOf(g)
	if err != nil {
		return err
	}
	return scan(ctx, w, g.Table, keys, emit)
}

// scanCommitted is Scan for a process that is not the copy's writer.
func (s *Sink) scanCommitted(ctx context.Context, l *lake.Lake, g *contract.Generation, keys *change.Batch, emit contract.Emit) error {
	t, err := l.Table(ctx, g.Table.Name)
	switch {
	case errors.Is(err, lake.ErrNoTable):
		return errLost
	case err != nil:
		return classify(err)
	case t.Owner() != s.config.Owner || t.Generation() != g.ID:
		return errLost
	}
	w := t.Writer()
	defer w.Close()
	err = scan(ctx, w, g.Table, keys, emit)
	if errors.Is(err, catalog.ErrConflict) {
		return contract.Reloadf("its files were replaced while they were being read")
	}
	return err
}

// scan gives a writer's rows in the types of the source's table.
func scan(ctx context.Context, w *lake.Writer, table *schema.Table, keys *change.Batch, emit contract.Emit) error {
	stored, _, _ := asStored(table, w.Table.Schema().Table(), nil) // only a fill can fail
	if !w.Table.Schema().Has(stored) {
		return contract.Reloadf("its columns in the lake have changed")
	}
	if keys != nil {
		keys = inDecimals(keys, stored)
	}
	view, err := w.View(ctx)
	if err != nil {
		return classify(err)
	}
	return classify(view.Scan(ctx, keys, inNumbers(table, stored, emit)))
}
