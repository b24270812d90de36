package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/sink"
	"instep/internal/clickhouse/syntax"
)

// item is an object on its way to the server.
type item struct {
	*object
	target *target
	to     clickhouse.Name
	old    *object // what has that name now
	// needs are the items that must be in place before it is made, and tableNeeds before its table is.
	needs, tableNeeds []*item
	// staged is where its table waits, once that is whole.
	staged     clickhouse.Name
	stagedUUID string
}

func (it *item) isState() bool { return it.Name == sink.StateTable }

// choose returns the part of the backup that is asked for.
func (r *restorer) choose() (databases []database, objects []*object, err error) {
	databases = r.manifest.Databases
	var names []string
	for _, d := range databases {
		names = append(names, d.Name)
	}
	if at := slices.Index(names, r.Database); r.Named && at >= 0 {
		databases = databases[at : at+1]
	} else if r.Named && r.Into == "" {
		return nil, nil, fmt.Errorf("the URL names the database %s, and the backup has %s\n  name no database in the URL to restore under the old names, or pass --into %[1]s",
			r.Database, some("database", names))
	}
	objects = slices.DeleteFunc(slices.Clone(r.manifest.Objects), func(o *object) bool {
		return !slices.ContainsFunc(databases, func(d database) bool { return d.Name == o.Database })
	})
	objects, broken, err := newSelection(r.Tables).choose(objects)
	if err != nil {
		return nil, nil, err
	}
	if len(r.Tables) > 0 {
		databases = withObjects(databases, objects)
	}
	if r.Into != "" && len(databases) > 1 {
		return nil, nil, fmt.Errorf("--into takes one database, and the backup has %s\n  name the one to restore in the URL", some("database", names))
	}
	for _, o := range objects {
		if o.Name == sink.StateTable && broken[o.Database] {
			o.Parts = nil
			o.Mutations = nil
			o.Unsaved = "it is the state of a copy, and only a part of that copy is restored"
		}
	}
	return databases, r.setAside(objects), nil
}

// mapNames gives the names in an object's SQL their new database, and returns the items that it names.
func (r *restorer) mapNames(sql string, self *item, selfAs clickhouse.Name) (mapped string, named []*item) {
	mapped = syntax.MapNames(sql, func(name clickhouse.Name, sure bool) clickhouse.Name {
		it, t := r.items[name], r.targets[name.Database]
		switch {
		case selfAs.Table != "" && name == self.storage().name():
			return selfAs
		case it != nil && it != self:
			named = append(named, it)
		}
		if t != nil && (sure || r.known[name] != nil) {
			name.Database = t.name
		}
		return name
	})
	return mapped, named
}

// definitionOf gives an object's definition, or its inner table's, for the place where it is restored.
func (r *restorer) definitionOf(it *item, o *object) syntax.Definition {
	d := o.definition().WithoutHiddenCalls()
	d.Body, _ = r.mapNames(d.Body, it, clickhouse.Name{})
	return d
}

// order puts each item after those that it names, and the states of copies before all.
func (r *restorer) order(items []*item) (ordered []*item) {
	for _, it := range items {
		table := it.storage()
		_, it.needs = r.mapNames(it.definition().Body, it, clickhouse.Name{})
		_, it.tableNeeds = r.mapNames(table.definition().Body, it, clickhouse.Name{})
		for _, m := range table.Mutations {
			_, named := r.mapNames(strings.Join(m.Commands, ", "), it, clickhouse.Name{})
			it.tableNeeds = append(it.tableNeeds, named...)
		}
	}
	// The ranks order what names a table in a way that cannot be followed, such as without its database.
	rank := func(it *item) int {
		return slices.Index([]bool{it.isState(), it.hasParts() && len(it.tableNeeds) == 0, it.Engine == "Dictionary", !strings.HasSuffix(it.Engine, "View"), true}, true)
	}
	slices.SortStableFunc(items, func(a, b *item) int { return rank(a) - rank(b) })
	seen := map[*item]bool{}
	var add func(*item)
	add = func(it *item) {
		if !seen[it] {
			seen[it] = true
			for _, need := range slices.Concat(it.needs, it.tableNeeds) {
				add(need)
			}
			ordered = append(ordered, it)
		}
	}
	for _, it := range items {
		add(it)
	}
	return ordered
}

// admit returns the items that are still to be restored, or why none may be.
func (r *restorer) admit(ctx context.Context, items []*item) (admitted []*item, err error) {
	var taken []string
	for _, it := range items {
		it.old = it.target.existing[it.to.Table]
		switch {
		case it.old == nil:
		case !r.Replace && it.target.made(it.old):
			continue
		case !r.Replace:
			taken = append(taken, it.to.String())
		case it.storage().Unsaved != "" && !it.isState():
			r.warnf("%s stays as it is, since its rows are not in the backup: %s", it.to, it.storage().Unsaved)
			continue
		case it.definition().HidesSecret() && it.storage().hasParts():
			return nil, fmt.Errorf("the definition of %s has a password or a key that is not in the backup, so replacing it would lose that\n"+
				"  restore it --into another database, and move its rows with ALTER TABLE ... REPLACE PARTITION", it.to)
		case it.definition().HidesSecret():
			r.warnf("%s stays as it is, since its password or key is not in the backup", it.to)
			continue
		default:
			if err := r.checkCovers(ctx, it); err != nil {
				return nil, err
			}
		}
		admitted = append(admitted, it)
	}
	if len(taken) > 0 {
		return nil, fmt.Errorf("%s already has %s\n  pass --replace to replace what exists, or --into to restore to another database", r.Address, some("table", taken))
	}
	for _, it := range admitted {
		state := it.target.existing[sink.StateTable]
		withState := slices.ContainsFunc(items, func(other *item) bool { return other.target == it.target && other.isState() && other.Unsaved == "" })
		if it.OfCopy && state != nil && !withState && !it.target.made(state) {
			return nil, fmt.Errorf("%s is a part of a copy, whose position would not match its rows\n  restore all of the copy, or pass --into to restore to another database", it.to)
		}
	}
	return admitted, nil
}

// checkCovers refuses to replace rows that a partial backup did not set out to hold.
func (r *restorer) checkCovers(ctx context.Context, it *item) error {
	if !r.manifest.SchemaOnly && len(r.manifest.Partitions) == 0 {
		return nil
	}
	if it.old.storage().Unsaved != "" { // it has rows, and no partitions to count them by
		return fmt.Errorf("the backup has only some rows, so replacing %s would lose its own\n  restore --into another database, or drop the table first", it.to)
	}
	if it.old.storage().lazy {
		return lazyError(it.old.storage().name())
	}
	partitions, err := r.partitions(ctx, it.old.storage().name(), "active")
	maps.DeleteFunc(partitions, func(id, value string) bool { return isAmong(r.manifest.Partitions, id, value) })
	if err != nil || len(partitions) == 0 {
		return err
	}
	flag := map[bool]string{true: "--schema-only", false: "--partitions"}[r.manifest.SchemaOnly]
	return errors.New("the backup was made with " + flag + ", so replacing " + it.to.String() + " would lose its " + some("partition", slices.Sorted(maps.Keys(partitions))) +
		"\n  restore --into another database and move partitions with ALTER TABLE ... REPLACE PARTITION, or drop the table first")
}

// warnOf tells how the restored objects will differ from the originals.
func (r *restorer) warnOf(items []*item) {
	for _, it := range items {
		for _, caveat := range it.caveats(r.manifest.SchemaOnly) {
			r.Warn(caveat)
		}
	}
}
