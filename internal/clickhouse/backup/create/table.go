package create

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/wait"
)

// alterDelay is the time that an ALTER is given between changing a definition and queuing its mutation.
const alterDelay = 300 * time.Millisecond

// tableFreezer freezes MergeTree tables, each together with the mutations that its parts are owed.
type tableFreezer struct {
	host       *host.Host
	freezer    *freezer
	opts       Options
	partitions *partitionFilter
}

// tableState is all that FREEZE does not give of a table.
type tableState struct {
	table *manifest.Object // nil if it has gone
	// mutations has the finished ones too, since one can finish after the freeze.
	mutations []manifest.Mutation
	patches   []host.Patch
	// failure is why a mutation has last failed. It does not count as a change.
	failure string
}

func (s tableState) equal(other tableState) bool {
	sameMutation := func(a, b manifest.Mutation) bool {
		return a.Number == b.Number && a.Partition == b.Partition && slices.Equal(a.Commands, b.Commands)
	}
	return s.table.SameAs(other.table) && slices.Equal(s.patches, other.patches) &&
		slices.EqualFunc(s.mutations, other.mutations, sameMutation)
}

func (t *tableFreezer) readState(ctx context.Context, table clickhouse.Name) (s tableState, err error) {
	found, err := t.host.ObjectsWhere(ctx, table.WhereTable())
	if err != nil || len(found) == 0 {
		return s, err
	}
	s.table = found[0]
	s.mutations, s.failure, err = t.host.Mutations(ctx, table)
	if err != nil {
		return s, err
	}
	s.patches, err = t.host.Patches(ctx, table)
	return s, err
}

// freeze sets a table's parts and mutations, and returns its last state. If that is of another table or
// definition, the parts do not count. Name is what errors call it.
func (t *tableFreezer) freeze(ctx context.Context, name clickhouse.Name, table *manifest.Object) (tableState, error) {
	for range maxTries {
		state, stable, err := t.freezeOnce(ctx, table)
		if err != nil {
			return state, fmt.Errorf("cannot back up %s: %w", name, err)
		}
		if !table.SameAs(state.table) {
			return state, nil
		}
		if !stable {
			continue
		}
		risks := table.MutationRisks()
		if len(risks) == 0 || t.opts.SaveInexact {
			return state, nil
		}
		if err := t.awaitMutations(ctx, table.FullName(), risks[0]); err != nil {
			return state, fmt.Errorf("cannot back up %s: %w", name, err)
		}
	}
	return tableState{}, changesTooOften(name)
}

// freezeOnce reports whether the table's state was the same before the freeze and after it.
func (t *tableFreezer) freezeOnce(ctx context.Context, table *manifest.Object) (after tableState, stable bool, err error) {
	name := table.FullName()
	before, err := t.readState(ctx, name)
	if err != nil || !table.SameAs(before.table) {
		return before, false, err
	}
	// A failure counts only if no change of the table explains it.
	parts, columns, failure := t.freezeParts(ctx, name, before.patches)
	after, err = t.readState(ctx, name)
	if err != nil || !before.equal(after) || isGone(failure) {
		return after, false, err
	}
	if failure != nil {
		return after, false, failure
	}
	slices.SortFunc(parts, func(a, b *manifest.Part) int { return strings.Compare(a.Name, b.Name) })
	table.Parts = parts
	table.Mutations = owed(after.mutations, parts)
	found, err := findMismatches(table, columns)
	if err != nil {
		return after, false, err
	}
	if len(found) == 0 {
		return after, true, nil
	}
	// The mutation that explains them may be about to be queued.
	if err := wait.Sleep(ctx, alterDelay); err != nil {
		return after, false, err
	}
	after, err = t.readState(ctx, name)
	if err != nil || !before.equal(after) {
		return after, false, err
	}
	if t.opts.SkipColumnCheck {
		return after, true, nil
	}
	return after, true, found.refusal()
}

// isGone reports whether a freeze has failed because the table or a patch was removed meanwhile.
func isGone(err error) bool {
	code := clickhouse.Code(err)
	return errors.Is(err, fs.ErrNotExist) || code == proto.ErrUnknownTable || code == proto.ErrTableIsDropped
}

// freezeParts returns the frozen parts of the wanted partitions, and the types of the table's columns.
func (t *tableFreezer) freezeParts(
	ctx context.Context, table clickhouse.Name, patches []host.Patch,
) (parts []*manifest.Part, columns map[string]string, err error) {
	parts, err = t.freezer.freeze(ctx, table, patches)
	if err != nil {
		return nil, nil, err
	}
	columns, err = t.host.ColumnTypes(ctx, table)
	if err != nil {
		return nil, nil, err
	}
	for _, p := range parts {
		if _, err := manifest.ParsePartName(p.Name); err != nil {
			return nil, nil, err
		}
	}
	if len(t.opts.Partitions) == 0 {
		return parts, columns, nil
	}
	partitions, err := t.host.Partitions(ctx, table, "1") // a frozen part may no longer be active
	return t.partitions.keep(parts, partitions), columns, err
}

// awaitMutations lets a table's mutations finish, so that it can be frozen without one that has a risk.
func (t *tableFreezer) awaitMutations(ctx context.Context, table clickhouse.Name, risk string) error {
	err := t.host.DB.AwaitMutationsOf(ctx, table, 0)
	if unfinished, ok := errors.AsType[clickhouse.UnfinishedError](err); ok && unfinished.Failure == "" && t.opts.MutationWait > 0 {
		t.opts.Transfer.Warnf("waiting up to %s for the mutations of %s, since one %s", t.opts.MutationWait, table, risk)
		err = t.host.DB.AwaitMutationsOf(ctx, table, t.opts.MutationWait)
	}
	if _, unfinished := errors.AsType[clickhouse.UnfinishedError](err); unfinished {
		return fmt.Errorf("a pending mutation %s\n"+
			"  let it finish, as system.mutations shows, or save it as it is with --save-inexact-mutations", risk)
	}
	return err
}

// owed keeps the mutations that some part has yet to get.
func owed(mutations []manifest.Mutation, parts []*manifest.Part) []manifest.Mutation {
	lowest := map[string]manifest.PartName{} // in each partition, and in all
	for _, p := range parts {
		name := p.ParsedName()
		for _, partition := range []string{name.Partition, ""} {
			if least, ok := lowest[partition]; !ok || name.Version < least.Version {
				lowest[partition] = name
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(mutations), func(m manifest.Mutation) bool {
		least, ok := lowest[m.Partition]
		return !ok || !m.PendingFor(least)
	})
}
