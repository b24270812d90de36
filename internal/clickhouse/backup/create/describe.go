package create

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/transfer"
)

// describe freezes the tables, and returns a manifest that lacks only the keys of its pieces.
func (c *collector) describe(ctx context.Context) (m *manifest.Manifest, err error) {
	m = &manifest.Manifest{
		Created:    time.Now().UTC(),
		Server:     c.host.Version,
		ServerID:   c.host.ID,
		SchemaOnly: c.opts.SchemaOnly,
		Partitions: c.opts.Partitions,
	}
	m.Databases, err = c.host.Databases(ctx)
	if err != nil {
		return nil, err
	}
	seesAll, err := c.checkGrants(ctx)
	if err != nil {
		return nil, err
	}
	m.Objects, err = c.collect(ctx, m.Databases)
	if err != nil {
		return nil, err
	}
	detached, err := c.checkDetached(ctx, m.Databases)
	if err != nil {
		return nil, err
	}
	if seesAll {
		c.noteOmitted(m.Databases, slices.Concat(c.listed, detached))
	}
	if len(c.opts.Tables) > 0 {
		m.Databases = manifest.WithObjects(m.Databases, m.Objects)
	}
	var parts []*manifest.Part
	for _, p := range manifest.Parts(m.Objects) {
		parts = append(parts, p)
	}
	if len(parts) == 0 && len(c.opts.Partitions) > 0 {
		return nil, errors.New("--partitions matches no partition\n  give each as the partition_id or the partition of system.parts")
	}
	c.warn(m)
	if err := m.Validate(); err != nil {
		return nil, fmt.Errorf("%w\n  leave it out with --tables", err)
	}
	return m, transfer.Each(ctx, c.opts.Transfer.Threads, parts, func(_ context.Context, p *manifest.Part) error { return p.Identify() })
}

// checkGrants reports whether the server lists every table to this account. If not, it refuses a backup of all.
func (c *collector) checkGrants(ctx context.Context) (seesAll bool, err error) {
	scope := "*.*"
	if c.host.DB.Address.Named {
		scope = clickhouse.Ident(c.host.DB.Address.Database) + ".*"
	}
	findings, err := c.host.DB.CheckGrants(ctx, "SHOW TABLES ON "+scope)
	if err != nil {
		return false, err
	}
	grant := findings[len(findings)-1]
	if grant.Problem != "" && len(c.opts.Tables) == 0 {
		return false, fmt.Errorf("the account may not see every table of %s, so the backup could lack some\n"+
			"  %s; or name those to save with --tables", scope, grant.Advice)
	}
	return grant.Problem == "", nil
}

// checkDetached returns the detached tables of some databases, and fails if one of them is chosen.
func (c *collector) checkDetached(ctx context.Context, databases []manifest.Database) ([]*manifest.Object, error) {
	detached, err := c.host.Detached(ctx, host.Within(databases))
	if err != nil {
		return nil, err
	}
	for _, o := range detached {
		if name := o.FullName(); c.selection.Has(name) {
			return nil, fmt.Errorf("cannot back up %s, since it is detached\n  run ATTACH TABLE %s, or %s",
				name, name.SQL(), manifest.LeaveOut(name))
		}
	}
	return detached, nil
}

// noteOmitted lets a prune tell a table that was left out from one that was dropped.
func (c *collector) noteOmitted(databases []manifest.Database, all []*manifest.Object) {
	for i := range databases {
		d := &databases[i]
		d.Omitted = []string{}
		for _, o := range all {
			if o.Database == d.Name && !c.selection.Has(o.FullName()) {
				d.Omitted = append(d.Omitted, o.Name)
			}
		}
	}
}

// warn tells what the backup lacks, and how a restore will differ from the original.
func (c *collector) warn(m *manifest.Manifest) {
	warnf := c.opts.Transfer.Warnf
	for _, wanted := range c.tables.partitions.unmatched() {
		warnf("--partitions %s matches no partition", wanted)
	}
	for _, d := range m.Databases {
		if d.Definition != "" {
			warnf("the tables of database %s are not in the backup, only its definition: its engine is %s", d.Name, d.Engine)
		}
	}
	for _, o := range m.Objects {
		for _, caveat := range o.Caveats(m.SchemaOnly) {
			warnf("%s", caveat)
		}
		if failure := c.failures[o.FullName()]; failure != "" && len(o.Storage().Mutations) > 0 {
			warnf("a mutation of %s is failing, and will in a restore too: %s", o.FullName(), failure)
		}
	}
}
