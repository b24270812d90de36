package shadow

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// ChangedMeanwhile is the error for someone else's DDL on a table that a rebuild depends on.
func ChangedMeanwhile(table syntax.Name, how string) error {
	return fmt.Errorf("another session changed %s during the rebuild: %s\n"+
		"  the shadow no longer matches; run the same command again to start afresh", table, how)
}

// CheckSource fails if the table is no longer as the rebuild found it.
func (t *Table) CheckSource(ctx context.Context) error {
	now, err := t.db.Table(ctx, t.Source())
	if now == nil && (err == nil || mysql.Is(err, mysql.ErMissing...)) {
		return ChangedMeanwhile(t.Source(), "it is gone")
	}
	if err != nil {
		return err
	}
	if err := t.CheckSourceDefinition(now.Definition); err != nil {
		return err
	}
	theirs := slices.DeleteFunc(now.Triggers, func(trigger mysql.Trigger) bool { return t.group.Owns(trigger.Name) })
	if !slices.EqualFunc(theirs, t.Spec.Before.Triggers, func(a, b mysql.Trigger) bool { return reflect.DeepEqual(a, b) }) {
		return ChangedMeanwhile(t.Source(), "its triggers differ")
	}
	sameKey := func(a, b mysql.ForeignKey) bool { return a.Child == b.Child && a.Add() == b.Add() }
	if !slices.EqualFunc(now.Children, t.Spec.Before.Children, sameKey) {
		return ChangedMeanwhile(t.Source(), "the foreign keys that refer to it differ")
	}
	return nil
}

// CheckSourceDefinition is the part of CheckSource that needs only the table's present definition.
func (t *Table) CheckSourceDefinition(now syntax.Definition) error {
	was := t.Spec.Before.Definition
	if t.Spec.SwapAttempted && t.Spec.Private != "" && len(now.Checks) < len(was.Checks) { // given up in a swap that was cut short
		shared := t.Spec.SharedChecks()
		was.Checks = slices.DeleteFunc(slices.Clone(was.Checks), func(c syntax.Item) bool { return slices.Contains(shared, c) })
		was, now = was.WithoutExpressions(), now.WithoutExpressions()
	}
	if difference := syntax.Difference(was, now); difference != "" {
		return ChangedMeanwhile(t.Source(), difference)
	}
	return nil
}

// CheckDefinition fails unless the shadow, less its lookup key, has the definition that the statement gives.
func (t *Table) CheckDefinition(ctx context.Context) error {
	now, err := t.db.Definition(ctx, t.Name)
	if err != nil {
		return err
	}
	isLookupKey := func(item syntax.Item) bool { return strings.HasPrefix(item.Name, spec.LookupKeyName) }
	now.Columns = slices.DeleteFunc(now.Columns, isLookupKey)
	now.Indexes = slices.DeleteFunc(now.Indexes, isLookupKey)
	slices.SortFunc(now.Checks, syntax.CompareItems)
	want := t.Spec.After.Definition
	want.ForeignKeys = nil
	want.Checks = t.Spec.ShadowChecks()
	if difference := syntax.Difference(want.WithoutExpressions(), now.WithoutExpressions()); difference != "" {
		return fmt.Errorf("the shadow %s is not what the statement would make of %s: %s", t.Name, t.Source(), difference)
	}
	return nil
}
