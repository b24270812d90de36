package shadow

import (
	"context"
	"errors"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// create makes the empty shadow. The user's statement runs on the user's connection, under the script's settings.
func (t *Table) create(ctx context.Context, user *mysql.Conn, a *syntax.Alter, deferIndexes bool) error {
	if err := t.admin.Reset(ctx); err != nil {
		return err
	}
	// SHOW CREATE TABLE would lose details that LIKE keeps.
	if err := t.admin.Run(ctx, "CREATE TABLE "+t.Name.SQL()+" LIKE "+t.Source().SQL(), t.Source()); err != nil {
		return err
	}
	if err := ddl.SetChecks(ctx, t.db, t.admin.Conn, t.Name, nil); err != nil {
		return err
	}
	if a != nil {
		if err := t.alter(ctx, user, a); err != nil {
			return err
		}
	}
	made, err := t.db.Table(ctx, t.Name)
	if err != nil {
		return err
	}
	if made == nil {
		return errors.New("it has vanished")
	}
	// Only here are the indexes that the server made for foreign keys just as in the table.
	after := t.Spec.After
	after.Indexes = made.Indexes
	after.Definition.Indexes = made.Definition.Indexes
	after.Definition.Columns = made.Definition.Columns
	after.Definition.Options = made.Definition.Options
	if err := t.Map(); err != nil {
		return err
	}

	var dropKeys, dropIndexes []string
	for _, fk := range made.Parents {
		dropKeys = append(dropKeys, "DROP FOREIGN KEY "+syntax.Ident(fk.Name))
	}
	if deferIndexes {
		for _, index := range t.Mapping.DeferrableIndexes(after) {
			dropIndexes = append(dropIndexes, "DROP INDEX "+syntax.Ident(index.Name))
		}
	}
	if err := t.admin.Send(ctx, ddl.Alter(t.Name, dropKeys), ddl.Alter(t.Name, dropIndexes)); err != nil {
		return err
	}
	return ddl.SetChecks(ctx, t.db, t.admin.Conn, t.Name, t.Spec.ShadowChecks())
}

// alter runs the user's statement on the shadow, less the constraints that it lacks.
// A new foreign key stays in, pointing nowhere, for the sake of the index that comes with it.
func (t *Table) alter(ctx context.Context, user *mysql.Conn, a *syntax.Alter) error {
	a = spec.ForBareCopy(a, t.Spec.Before, t.Spec.Settings)
	if len(a.Clauses) == 0 {
		return nil
	}
	if !t.Spec.Settings.MariaDB { // the table may have those names, and create replaces them anyway
		a = a.WithCheckNames(func(n int) string { return t.Spec.ObjectName(spec.TemporaryCheck, n) })
	}
	sql := a.SQL(t.Name, func(syntax.Name) syntax.Name { return t.Name.Sibling("instep_nowhere_" + t.Spec.Token) })
	if !t.Spec.Settings.ForeignKeyChecks || len(a.Others()) == 0 {
		return mysql.Run(ctx, user, sql)
	}
	err := mysql.Run(ctx, user, "SET foreign_key_checks = 0; "+sql)
	restoreErr := mysql.Run(ctx, user, "SET foreign_key_checks = 1")
	return errors.Join(err, restoreErr)
}
