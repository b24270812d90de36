package plan

import (
	"context"
	"errors"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/rowkey"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// trySwap tries on the copy what the swap must do in a moment and without fail.
func (b *sandbox) trySwap(ctx context.Context, s *spec.Rebuild, m *spec.Mapping) error {
	if err := b.tryLookupKey(ctx, s, m); err != nil {
		return err
	}
	if err := b.tryCounter(ctx, s); err != nil {
		return err
	}
	if err := b.tryKeys(ctx, s); err != nil {
		return err
	}
	for _, trigger := range s.Before.Triggers {
		if err := b.tryTrigger(ctx, b.copyOf(s.Before.Name), trigger); err != nil {
			return err
		}
	}
	return nil
}

func (b *sandbox) tryLookupKey(ctx context.Context, s *spec.Rebuild, m *spec.Mapping) error {
	add, drop := m.LookupKeySQL(s, b.copyOf(s.Before.Name), s.After.Indexes)
	err := ddl.Send(ctx, b.conn, slices.Concat(add, drop)...)
	if mysql.IsRefusal(err) {
		return spec.Obstaclef("cannot follow the rows of %s through this change to its key (%s): %w",
			s.Before.Name, strings.Join(rowkey.New("", m.Key).Names(), ", "), b.translate(err))
	}
	return err
}

// tryCounter stands for any ALTER in place, of which MariaDB allows few beside a unique key on long values.
func (b *sandbox) tryCounter(ctx context.Context, s *spec.Rebuild) error {
	needsAlter := s.After.HasAutoIncrement() || len(s.After.Parents) > 0
	if !needsAlter || !s.After.HasLongUnique() {
		return nil
	}
	err := mysql.Run(ctx, b.conn, ddl.Alter(b.copyOf(s.Before.Name), []string{"AUTO_INCREMENT = 1"}, ddl.InPlace))
	if mysql.IsRefusal(err) {
		return spec.Obstaclef("cannot rebuild %s: beside a unique key on long values the server sets no counter or foreign key in place",
			s.Before.Name)
	}
	return err
}

// tryKeys makes again each foreign key whose columns change. With its checks off the server
// lets the two ends of a key drift apart, but never lets such a key be added.
func (b *sandbox) tryKeys(ctx context.Context, s *spec.Rebuild) error {
	changed := func(name string) bool {
		now, _ := s.After.Column(name)
		old, _ := s.SourceColumn(name)
		return now.FullType() != old.FullType()
	}
	for _, fk := range s.After.ForeignKeys() {
		childChanges := fk.Child == s.After.Name && slices.ContainsFunc(fk.Columns, changed)
		parentChanges := fk.Parent == s.After.Name && slices.ContainsFunc(fk.ParentColumns, changed)
		if !childChanges && !parentChanges {
			continue
		}
		trial := fk
		trial.Name = s.ObjectName(spec.KeyStandIn, 0)
		trial.Child = b.copyOf(fk.Child)
		trial.Parent = b.copyOf(fk.Parent)
		keys := []mysql.ForeignKey{trial}
		err := ddl.Send(ctx, b.conn, slices.Concat(ddl.AddKeys(keys), ddl.DropKeys(keys))...)
		if mysql.IsRefusal(err) {
			return spec.Obstaclef("foreign key %s of %s could not be kept: %s\n  drop it, change both tables, and add it again",
				fk.Name, fk.Child, strings.ReplaceAll(b.translate(err).Error(), trial.Name, fk.Name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// tryTrigger makes a trigger on a copy, under its own definer, and drops it.
func (b *sandbox) tryTrigger(ctx context.Context, table syntax.Name, trigger mysql.Trigger) error {
	trigger.Head = nil // it names the real table
	create, err := ddl.CreateTrigger(ctx, b.db, trigger, trigger.Name, table, "", string(trigger.Body))
	if err != nil {
		return err
	}
	createErr := mysql.Run(ctx, b.conn, create)
	restoreErr := mysql.Run(ctx, b.conn, ddl.NeutralText)
	err = errors.Join(createErr, restoreErr)
	if err == nil {
		err = mysql.Run(ctx, b.conn, "DROP TRIGGER "+table.Sibling(trigger.Name).SQL())
	}
	if mysql.IsRefusal(err) {
		return spec.Obstaclef("cannot make trigger %s again as its definer %s: %w\n  instep check says what is missing",
			trigger.Name, trigger.Definer, b.translate(err))
	}
	return err
}
