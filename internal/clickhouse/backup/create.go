package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"instep/internal/clickhouse/syntax"
)

// CreateOptions say what a backup holds.
type CreateOptions struct {
	Options
	Tables          []string // patterns
	Partitions      []string // ids or values
	SchemaOnly      bool
	SkipColumnCheck bool
	// MutationWait bounds the wait for a mutation that cannot be saved exactly, unless SaveInexact saves it.
	MutationWait time.Duration
	SaveInexact  bool
}

// Created describes a new backup.
type Created struct {
	Summary
	// Added is how many of its bytes the store did not have.
	Added int64 `json:"added_bytes"`
	// Mutations counts those that a restore will finish.
	Mutations int `json:"mutations"`
}

// Create backs up the address's database, or every user's if it names none.
func (s *Store) Create(ctx context.Context, server Server, name string, opts CreateOptions) (created Created, err error) {
	h, err := connect(ctx, server)
	if err != nil {
		return created, err
	}
	defer h.Close()
	f, err := newFreezer(ctx, h)
	if err != nil {
		return created, err
	}
	defer func() {
		if failure := f.unfreeze(ctx); failure != nil {
			opts.warnf("%s; the next backup tries again", failure)
		}
	}()
	if err := s.vacant(ctx, name); err != nil {
		return created, err
	}
	m, err := describe(ctx, f, opts)
	if err != nil {
		return created, err
	}
	a := newAttempt(name, m.Created)
	stop, err := s.announce(ctx, a, m)
	if err != nil {
		return created, err
	}
	defer stop()
	created.Added, err = s.upload(ctx, m, opts.Options)
	if err == nil {
		err = s.commit(ctx, a, m)
	}
	if err != nil {
		return created, fmt.Errorf("%w\n  the backup is incomplete; the same command carries on with what has been uploaded", err)
	}
	created.Summary = m.summary(name)
	for _, o := range m.Objects {
		created.Mutations += len(o.storage().Mutations)
	}
	return created, nil
}

// vacant fails if a name is taken, or if a later release has written to the store.
func (s *Store) vacant(ctx context.Context, name string) error {
	whole, err := s.whole(ctx)
	if err != nil || len(whole) == 0 {
		return err
	}
	if len(named(whole, name)) > 0 {
		return fmt.Errorf("backup %s already exists in %s\n  choose another name, or delete that one first", name, s)
	}
	if _, err := read[manifest](ctx, s, whole[len(whole)-1].manifestKey()); is[newerError](err) {
		return err
	}
	return nil
}

// describe freezes the tables, and returns a manifest that lacks only the keys of its pieces.
func describe(ctx context.Context, f *freezer, opts CreateOptions) (m *manifest, err error) {
	m = &manifest{Created: time.Now().UTC(), Server: f.version, ServerID: f.id, SchemaOnly: opts.SchemaOnly, Partitions: opts.Partitions}
	m.Databases, err = f.databases(ctx)
	if err != nil {
		return nil, err
	}
	seesAll, err := f.checkSeesAll(ctx, len(opts.Tables) == 0)
	if err != nil {
		return nil, err
	}
	c := &capturer{freezer: f, CreateOptions: opts, selection: newSelection(opts.Tables)}
	m.Objects, err = c.capture(ctx, m.Databases)
	if err != nil {
		return nil, err
	}
	detached, err := f.detached(ctx, within(m.Databases))
	if err != nil {
		return nil, err
	}
	for _, o := range detached {
		if c.selection.has(o.name()) {
			return nil, fmt.Errorf("cannot back up %s, since it is detached\n  run ATTACH TABLE %s, or %s", o.name(), o.name().SQL(), leaveOut(o.name()))
		}
	}
	if seesAll {
		m.noteOmitted(slices.Concat(c.listed, detached), c.selection)
	}
	if len(opts.Tables) > 0 {
		m.Databases = withObjects(m.Databases, m.Objects)
	}
	var parts []*part
	for _, p := range partsOf(m.Objects) {
		parts = append(parts, p)
	}
	if len(parts) == 0 && len(opts.Partitions) > 0 {
		return nil, errors.New("--partitions matches no partition\n  give each as the partition_id or the partition of system.parts")
	}
	for _, wanted := range opts.Partitions {
		if !c.matched[wanted] {
			opts.warnf("--partitions %s matches no partition", wanted)
		}
	}
	for _, d := range m.Databases {
		if d.Definition != "" {
			opts.warnf("the tables of database %s are not in the backup, only its definition: its engine is %s", d.Name, d.Engine)
		}
	}
	for _, o := range m.Objects {
		for _, caveat := range o.caveats(m.SchemaOnly) {
			opts.Warn(caveat)
		}
		if failure := c.failures[o.name()]; failure != "" && len(o.storage().Mutations) > 0 {
			opts.warnf("a mutation of %s is failing, and will in a restore too: %s", o.name(), failure)
		}
	}
	if err := m.validate(); err != nil {
		return nil, fmt.Errorf("%w\n  leave it out with --tables", err)
	}
	return m, each(ctx, opts.Threads, parts, func(_ context.Context, p *part) error { return p.identify() })
}

// noteOmitted lets a prune tell a table that was left out from one that was dropped.
func (m *manifest) noteOmitted(all []*object, chosen selection) {
	for i := range m.Databases {
		d := &m.Databases[i]
		d.Omitted = []string{}
		for _, o := range all {
			if o.Database == d.Name && !chosen.has(o.name()) {
				d.Omitted = append(d.Omitted, o.Name)
			}
		}
	}
}

func withObjects(databases []database, objects []*object) []database {
	return slices.DeleteFunc(slices.Clone(databases), func(d database) bool {
		return !slices.ContainsFunc(objects, func(o *object) bool { return o.Database == d.Name })
	})
}

// caveats say how a restore of the object can differ from the original.
func (o *object) caveats(schemaOnly bool) (caveats []string) {
	if why := o.storage().Unsaved; why != "" && !schemaOnly {
		caveats = append(caveats, fmt.Sprintf("the rows of %s are not in the backup, only its definition: %s", o.name(), why))
	}
	if o.definition().HidesSecret() {
		caveats = append(caveats, fmt.Sprintf("the definition of %s has a password or a key, which is not in the backup; a restored one needs it set again", o.name()))
	}
	for _, risk := range o.storage().risks() {
		caveats = append(caveats, fmt.Sprintf("a pending mutation of %s %s", o.name(), risk))
	}
	return caveats
}

// definition is empty if it cannot be read, which validate reports.
func (o *object) definition() syntax.Definition {
	d, _ := syntax.ReadDefinition(o.Definition)
	return d
}
