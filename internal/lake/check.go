package lake

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"instep/internal/lake/content"
	"instep/internal/lake/maintenance"
)

// Faults lists all that keeps this binary from reading the table. It reads every manifest and delete
// of the current snapshot and the start of each data file, and looks for the files of earlier ones.
func (t *Table) Faults(ctx context.Context) (faults []error) {
	if t.Err != nil {
		return []error{errors.Unwrap(t.Err)}
	}
	_, files, err := t.lake.manifests().Snapshot(ctx, t.Current())
	if err != nil {
		return []error{err}
	}
	checked := map[string]bool{}
	for _, d := range files.Deletes {
		checked[d.Key] = true
		if err := t.lake.content().ReadDeletes(ctx, files.Data, []*content.File{d}); err != nil {
			faults = append(faults, err)
		}
	}
	for _, f := range files.Data {
		checked[f.Key] = true
		if err := t.checkDataFile(ctx, f); err != nil {
			faults = append(faults, err)
		}
	}
	return append(faults, t.historyFaults(ctx, checked)...)
}

func (t *Table) checkDataFile(ctx context.Context, f *content.File) error {
	if f.Version > len(t.Schemas) {
		return t.lake.warehouse.Damaged(f.Key, fmt.Errorf("it was written by version %d, which the table does not have", f.Version))
	}
	return t.lake.content().Probe(ctx, f, t.Schema().Columns)
}

// historyFaults names the missing files of earlier snapshots, but for those that have been checked.
func (t *Table) historyFaults(ctx context.Context, checked map[string]bool) (faults []error) {
	unseen, err := maintenance.Reachable(ctx, t.lake.manifests(), &t.meta)
	if err != nil {
		return []error{fmt.Errorf("an earlier snapshot cannot be read: %w", err)}
	}
	listed, err := t.lake.warehouse.Store.List(ctx, t.folder)
	if err != nil {
		return []error{err}
	}
	for _, e := range listed {
		delete(unseen, e.Key)
	}
	for _, key := range slices.Sorted(maps.Keys(unseen)) {
		if !checked[key] && path.Ext(key) == ".parquet" {
			faults = append(faults, fmt.Errorf("the file %s of an earlier snapshot is missing", t.lake.warehouse.LocationOf(key)))
		}
	}
	return faults
}
