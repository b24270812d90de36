package alter

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

func changedMeanwhile(table syntax.Name, how string) error {
	return fmt.Errorf("another session changed %s during the rebuild: %s\n  the shadow no longer matches; run the same command again to start afresh", table, how)
}

// checkUnchanged fails if the table is no longer as the rebuild found it.
func (h *shadow) checkUnchanged(ctx context.Context) error {
	now, err := h.db.Table(ctx, h.table())
	if now == nil && (err == nil || mysql.Is(err, mysql.ErMissing...)) {
		return changedMeanwhile(h.table(), "it is gone")
	} else if err != nil {
		return err
	}
	if err := h.checkDefinition(now.Definition); err != nil {
		return err
	}
	theirs := slices.DeleteFunc(now.Triggers, func(t mysql.Trigger) bool { return h.isOurs(t.Name) })
	if !slices.EqualFunc(theirs, h.Before.Triggers, func(a, b mysql.Trigger) bool { return reflect.DeepEqual(a, b) }) {
		return changedMeanwhile(h.table(), "its triggers differ")
	}
	sameKey := func(a, b mysql.ForeignKey) bool { return a.Child == b.Child && a.Add() == b.Add() }
	if !slices.EqualFunc(now.Children, h.Before.Children, sameKey) {
		return changedMeanwhile(h.table(), "the foreign keys that refer to it differ")
	}
	return nil
}

func (h *shadow) checkDefinition(now syntax.Definition) error {
	was := h.Before.Definition
	if h.Armed && h.Private != "" && len(now.Checks) < len(was.Checks) { // given up in a swap that was cut short
		shared := h.sharedChecks()
		was.Checks = slices.DeleteFunc(slices.Clone(was.Checks), func(c syntax.Item) bool { return slices.Contains(shared, c) })
		was, now = was.WithoutExpressions(), now.WithoutExpressions()
	}
	if difference := differenceOf(was, now); difference != "" {
		return changedMeanwhile(h.table(), difference)
	}
	return nil
}

// differenceOf describes a difference between two definitions, or is "".
func differenceOf(was, now syntax.Definition) string {
	old, current := was.Lines(), now.Lines()
	for _, line := range current {
		if !slices.Contains(old, line) {
			return "it now has " + line
		}
	}
	for _, line := range old {
		if !slices.Contains(current, line) {
			return "it lacks " + line
		}
	}
	if !slices.Equal(old, current) {
		return "its parts are in another order"
	}
	return ""
}

// checkStorage finds a TRUNCATE, which fires no trigger and is not counted as a write.
func (h *shadow) checkStorage(ctx context.Context) error {
	now, err := h.storageOf(ctx, h.Before)
	if err == nil && now != h.storage {
		return changedMeanwhile(h.table(), "it was truncated, rebuilt or replaced")
	}
	return err
}

// checkAncestry fails if cascades can now reach the table by a way that is not watched.
func (h *shadow) checkAncestry(ctx context.Context) error {
	watches, err := h.watches(ctx)
	if err == nil && fmt.Sprint(watches) != fmt.Sprint(h.watching) {
		return changedMeanwhile(h.table(), "the foreign keys that cascade to it differ")
	}
	return err
}

// checkShadow fails unless the shadow, less its address, has the definition that the statement gives.
func (h *shadow) checkShadow(ctx context.Context) error {
	now, err := h.db.Definition(ctx, h.at)
	if err != nil {
		return err
	}
	isAddress := func(item syntax.Item) bool { return strings.HasPrefix(item.Name, addressName) }
	now.Columns, now.Indexes = slices.DeleteFunc(now.Columns, isAddress), slices.DeleteFunc(now.Indexes, isAddress)
	slices.SortFunc(now.Checks, byName)
	want := h.After.Definition
	want.ForeignKeys, want.Checks = nil, h.shadowChecks()
	if difference := differenceOf(want.WithoutExpressions(), now.WithoutExpressions()); difference != "" {
		return fmt.Errorf("the shadow %s is not what the statement would make of %s: %s", h.at, h.table(), difference)
	}
	return nil
}
