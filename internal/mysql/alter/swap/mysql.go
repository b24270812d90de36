package swap

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/syntax"
)

// lockedRename is the swap on MySQL, where all four steps run under one LOCK TABLES.
//
// Steps 2 and 3, and the foreign keys of step 4, travel in one packet, which the server finishes even if
// this process dies. Each trigger then gets its name in a packet of its own.
type lockedRename struct{ group *shadow.Group }

func (p lockedRename) swap(ctx context.Context, a *attempt) error {
	first, err := p.standInsAndRenameSQL(ctx)
	if err != nil {
		return err
	}
	packets := []string{first}
	for _, t := range p.group.Tables {
		keys, triggers, err := predictLeftovers(t).restoreNamesSQL(ctx, p.group.DB)
		if err != nil {
			return err
		}
		packets[0] = ddl.Packet(packets[0], keys)
		packets = append(packets, triggers...)
	}
	return a.stopWriters(ctx, func(sessions shadow.Sessions) error { return a.drainAndSend(ctx, sessions, packets, p.rollBack) })
}

// standInsAndRenameSQL gives steps 2 and 3. A table gives up its checks as late as it can, since
// they cannot be put back if a later statement fails.
func (p lockedRename) standInsAndRenameSQL(ctx context.Context) (string, error) {
	var lookupKeys, keys, rest []string
	for _, t := range p.group.Tables {
		_, dropLookupKey := t.Mapping.LookupKeySQL(t.Spec, t.Name, nil)
		standIns, err := standInKeys(ctx, p.group, t)
		if err != nil {
			return "", err
		}
		move, err := p.moveSQL(ctx, t)
		if err != nil {
			return "", err
		}
		triggers, err := standInTriggersSQL(ctx, p.group.DB, t.Spec)
		if err != nil {
			return "", err
		}
		lookupKeys = append(lookupKeys, dropLookupKey...)
		keys = append(keys, ddl.AddKeys(standIns)...)
		rest = slices.Concat(rest, move, triggers) // a table that has triggers cannot change its schema
	}
	return ddl.Packet(slices.Concat(lookupKeys, keys, rest, []string{renameSQL(p.group)})...), nil
}

// moveSQL brings a shadow out of its private schema, once the table has given up the names of its checks.
func (p lockedRename) moveSQL(ctx context.Context, t *shadow.Table) ([]string, error) {
	if t.Name == t.Spec.Shadow {
		return nil, nil
	}
	now, err := p.group.DB.Definition(ctx, t.Source())
	if err != nil {
		return nil, err
	}
	var drops []string
	for _, check := range t.Spec.SharedChecks() {
		if syntax.HasItem(now.Checks, check.Name) {
			drops = append(drops, "DROP CHECK "+syntax.Ident(check.Name))
		}
	}
	return []string{ddl.Alter(t.Source(), drops, ddl.InPlace), "RENAME TABLE " + t.Name.SQL() + " TO " + t.Spec.Shadow.SQL()}, nil
}

// rollBack works with or without the swap's locks, since each of its statements is safe by itself.
func (p lockedRename) rollBack(ctx context.Context, existing []*shadow.Table) error {
	for _, t := range existing {
		if err := p.dropStandIns(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

// dropStandIns drops the children's first, since they refuse rows whose parent has not reached the shadow.
func (p lockedRename) dropStandIns(ctx context.Context, t *shadow.Table) error {
	if err := p.group.Admin.Send(ctx, ddl.NeutralText); err != nil {
		return err
	}
	keys, err := p.group.DB.ForeignKeys(ctx, t.Name)
	if err != nil {
		return err
	}
	slices.Reverse(keys)
	statements := ddl.DropKeys(slices.DeleteFunc(keys, func(fk mysql.ForeignKey) bool { return !p.group.Specs.Owns(fk.Name) }))
	triggers, err := p.group.DB.TriggerNames(ctx, t.Name)
	if err != nil {
		return err
	}
	for _, name := range triggers {
		statements = append(statements, "DROP TRIGGER "+t.Name.Sibling(name).SQL())
	}
	for _, sql := range statements {
		if err := p.group.Admin.Run(ctx, sql, t.Spec.RelatedTables()...); err != nil {
			return fmt.Errorf("cannot remove what an interrupted swap of %s left: %w", t.Source(), err)
		}
	}
	return nil
}
