package restore

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/sink"
)

// planner decides what is restored, and in what order. It changes nothing on the server.
type planner struct {
	host     *host.Host
	manifest *manifest.Manifest
	opts     Options
	names    *nameMap
}

func newPlanner(h *host.Host, m *manifest.Manifest, opts Options) *planner {
	return &planner{host: h, manifest: m, opts: opts, names: newNameMap(m)}
}

// choose returns the part of the backup that is asked for.
func (p *planner) choose() (databases []manifest.Database, objects []*manifest.Object, err error) {
	databases = p.manifest.Databases
	var names []string
	for _, d := range databases {
		names = append(names, d.Name)
	}
	address := p.host.DB.Address
	if at := slices.Index(names, address.Database); address.Named && at >= 0 {
		databases = databases[at : at+1]
	} else if address.Named && p.opts.Into == "" {
		return nil, nil, fmt.Errorf("the URL names the database %s, and the backup has %s\n"+
			"  name no database in the URL to restore under the old names, or pass --into %[1]s",
			address.Database, manifest.NameSome("database", names))
	}
	objects = slices.DeleteFunc(slices.Clone(p.manifest.Objects), func(o *manifest.Object) bool { return !o.IsIn(databases) })
	objects, partialCopies, err := manifest.NewSelection(p.opts.Tables).Choose(objects)
	if err != nil {
		return nil, nil, err
	}
	if len(p.opts.Tables) > 0 {
		databases = manifest.WithObjects(databases, objects)
	}
	if p.opts.Into != "" && len(databases) > 1 {
		return nil, nil, fmt.Errorf("--into takes one database, and the backup has %s\n"+
			"  name the one to restore in the URL", manifest.NameSome("database", names))
	}
	for _, o := range objects {
		if o.Name == sink.StateTable && partialCopies[o.Database] {
			o.Parts = nil
			o.Mutations = nil
			o.Unsaved = "it is the state of a copy, and only a part of that copy is restored"
		}
	}
	return databases, p.isolate(objects), nil
}

// plan returns the items that are still to be restored, in their order, or why none may be.
func (p *planner) plan(ctx context.Context, targets []*target, objects []*manifest.Object) ([]*item, error) {
	all := inDependencyOrder(p.names.assign(targets, objects))
	pending, err := p.pending(ctx, all)
	if err != nil {
		return nil, err
	}
	if err := checkCopiesWhole(all, pending); err != nil {
		return nil, err
	}
	for _, it := range pending {
		for _, caveat := range it.saved.Caveats(p.manifest.SchemaOnly) {
			p.opts.Transfer.Warn(caveat)
		}
	}
	return pending, nil
}

// pending leaves out what an earlier run has restored, and what must stay as it is.
func (p *planner) pending(ctx context.Context, items []*item) (pending []*item, err error) {
	var taken []string
	for _, it := range items {
		it.old = it.target.existing[it.to.Table]
		switch {
		case it.old == nil:
		case !p.opts.Replace && it.target.made(it.old):
			continue
		case !p.opts.Replace:
			taken = append(taken, it.to.String())
		case it.saved.Storage().Unsaved != "" && !it.isState():
			p.opts.Transfer.Warnf("%s stays as it is, since its rows are not in the backup: %s", it.to, it.saved.Storage().Unsaved)
			continue
		case it.saved.ParsedDefinition().HidesSecret() && it.saved.Storage().HasParts():
			return nil, fmt.Errorf("the definition of %s has a password or a key that is not in the backup, so replacing it would lose that\n"+
				"  restore it --into another database, and move its rows with ALTER TABLE ... REPLACE PARTITION", it.to)
		case it.saved.ParsedDefinition().HidesSecret():
			p.opts.Transfer.Warnf("%s stays as it is, since its password or key is not in the backup", it.to)
			continue
		default:
			if err := p.checkCovers(ctx, it); err != nil {
				return nil, err
			}
		}
		pending = append(pending, it)
	}
	if len(taken) > 0 {
		return nil, fmt.Errorf("%s already has %s\n"+
			"  pass --replace to replace what exists, or --into to restore to another database",
			p.host.DB.Address, manifest.NameSome("table", taken))
	}
	return pending, nil
}

// checkCopiesWhole refuses to restore a table of a copy beside a state that is not the backup's.
func checkCopiesWhole(all, pending []*item) error {
	for _, it := range pending {
		state := it.target.existing[sink.StateTable]
		restoresState := func(other *item) bool {
			return other.target == it.target && other.isState() && other.saved.Unsaved == ""
		}
		if it.saved.OfCopy && state != nil && !it.target.made(state) && !slices.ContainsFunc(all, restoresState) {
			return fmt.Errorf("%s is a part of a copy, whose position would not match its rows\n"+
				"  restore all of the copy, or pass --into to restore to another database", it.to)
		}
	}
	return nil
}

// checkCovers refuses to replace rows that a partial backup did not set out to hold.
func (p *planner) checkCovers(ctx context.Context, it *item) error {
	if !p.manifest.SchemaOnly && len(p.manifest.Partitions) == 0 {
		return nil
	}
	if it.old.Storage().Unsaved != "" { // it has rows, and no partitions to count them by
		return fmt.Errorf("the backup has only some rows, so replacing %s would lose its own\n"+
			"  restore --into another database, or drop the table first", it.to)
	}
	if it.old.Storage().Lazy {
		return host.LazyError(it.old.Storage().FullName())
	}
	partitions, err := p.host.Partitions(ctx, it.old.Storage().FullName(), "active")
	maps.DeleteFunc(partitions, func(id, value string) bool { return manifest.HasPartition(p.manifest.Partitions, id, value) })
	if err != nil || len(partitions) == 0 {
		return err
	}
	flag := "--partitions"
	if p.manifest.SchemaOnly {
		flag = "--schema-only"
	}
	return fmt.Errorf("the backup was made with %s, so replacing %s would lose its %s\n"+
		"  restore --into another database and move partitions with ALTER TABLE ... REPLACE PARTITION, or drop the table first",
		flag, it.to, manifest.NameSome("partition", slices.Sorted(maps.Keys(partitions))))
}
