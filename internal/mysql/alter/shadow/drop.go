package shadow

import (
	"context"
	"fmt"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// Drop drops the shadow.
func (t *Table) Drop(ctx context.Context) error {
	return t.admin.Run(ctx, "DROP TABLE IF EXISTS "+t.Name.SQL(), t.Name)
}

// DropPrivateSchema drops the schema that has held the shadow, if it had one of its own.
func (t *Table) DropPrivateSchema(ctx context.Context) error {
	if t.Spec.Private == "" {
		return nil
	}
	return t.admin.Run(ctx, "DROP DATABASE IF EXISTS "+syntax.Ident(t.Spec.Private))
}

// DropTriggers removes the rebuild's triggers of a kind, from whichever tables have them by now.
func (t *Table) DropTriggers(ctx context.Context, kind spec.ObjectKind) error {
	for _, schema := range append([]string{t.Source().Schema}, t.Spec.TriggerSchemas...) {
		if err := t.dropTriggersIn(ctx, schema, kind); err != nil {
			return fmt.Errorf("cannot remove instep's triggers from database %s: %w", schema, err)
		}
	}
	return nil
}

func (t *Table) dropTriggersIn(ctx context.Context, schema string, kind spec.ObjectKind) error {
	rows, err := t.db.Query(ctx, "SELECT trigger_name, event_object_table FROM information_schema.triggers"+
		" WHERE event_object_schema = "+syntax.Literal(schema)+" AND trigger_name LIKE '"+t.Spec.ObjectPrefix()+string(kind)+"%'")
	if err != nil {
		return err
	}
	for _, row := range rows {
		table := syntax.Name{Schema: schema, Name: row.Text(1)}
		if err := t.admin.Run(ctx, "DROP TRIGGER IF EXISTS "+table.Sibling(row.Text(0)).SQL(), table); err != nil {
			return err
		}
	}
	return nil
}

// RestoreChecks gives back the checks that the table gave up in a swap that was cut short and is now
// abandoned. They come back NOT ENFORCED, since enforcing them takes a rebuild. It returns the ALTER for that, or "".
func (t *Table) RestoreChecks(ctx context.Context) (enforceSQL string, err error) {
	if !t.Spec.SwapAttempted || t.Spec.Private == "" {
		return "", nil
	}
	now, err := t.db.Definition(ctx, t.Source())
	if mysql.Is(err, mysql.ErMissing...) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	var adds, enforce []string
	for _, check := range t.Spec.SharedChecks() {
		if syntax.HasItem(now.Checks, check.Name) {
			continue
		}
		sql, wasOff := strings.CutSuffix(check.Constraint(), " NOT ENFORCED")
		adds = append(adds, "ADD "+sql+" NOT ENFORCED")
		if !wasOff {
			enforce = append(enforce, "ALTER CHECK "+syntax.Ident(check.Name)+" ENFORCED")
		}
	}
	if err := t.admin.Run(ctx, ddl.Alter(t.Source(), adds, ddl.InPlace), t.Source()); err != nil {
		return "", err
	}
	return ddl.Alter(t.Source(), enforce), nil
}
