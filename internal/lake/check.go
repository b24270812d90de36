package lake

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"instep/internal/schema"
)

// Faults lists all that keeps this binary from reading the table. It reads every manifest and delete
// of the current snapshot and the start of each data file, and looks for the files of earlier ones.
func (t *Table) Faults(ctx context.Context) (faults []error) {
	if t.Err != nil {
		return []error{errors.Unwrap(t.Err)}
	}
	c, err := t.lake.listing(ctx, t.Current())
	if err != nil {
		return []error{err}
	}
	reported := map[string]bool{}
	report := func(f *file, err error) {
		reported[f.key] = true
		if err != nil {
			faults = append(faults, err)
		}
	}
	for _, d := range c.deletes {
		report(d, t.lake.readDeletes(ctx, c.data, []*file{d}, func(f *file) *bitmap { return &f.dead }))
	}
	for _, f := range c.data {
		report(f, t.tryFile(ctx, f))
	}
	needed, err := t.Writer().needed(ctx)
	if err != nil {
		return append(faults, fmt.Errorf("an earlier snapshot cannot be read: %w", err))
	}
	listed, err := t.lake.store.List(ctx, t.folder)
	if err != nil {
		return append(faults, err)
	}
	for _, e := range listed {
		reported[e.Key] = true
	}
	var missing []string
	for key := range needed {
		if !reported[key] && path.Ext(key) == ".parquet" {
			missing = append(missing, key)
		}
	}
	slices.Sort(missing)
	for _, key := range missing {
		faults = append(faults, fmt.Errorf("the file %s of an earlier snapshot is missing", t.lake.locationOf(key)))
	}
	return faults
}

func (t *Table) tryFile(ctx context.Context, f *file) error {
	if f.version > len(t.Schemas) {
		return Damage{t.lake.locationOf(f.key), fmt.Errorf("it was written by version %d, which the table does not have", f.version)}
	}
	err := t.lake.scanFile(ctx, f, fieldsOf(t.Schema().Columns), func(int64, []schema.Value) error { return errEnough })
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// Probe reports whether the lake's files can be listed. A folder that is still to be made has none.
func (l Location) Probe(ctx context.Context) error {
	_, err := l.files.Store().List(ctx, "instep-probe")
	return err
}
