package alter

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// createSchemaLike creates a schema with another's defaults, or with the server's if there is none.
func createSchemaLike(ctx context.Context, db *mysql.DB, conn *mysql.Conn, name, model string) error {
	rows, err := db.Query(ctx, "SELECT default_collation_name FROM information_schema.schemata WHERE schema_name = "+syntax.Literal(model))
	if err != nil {
		return err
	}
	sql := "CREATE DATABASE " + syntax.Ident(name)
	if len(rows) > 0 {
		sql += " COLLATE " + syntax.Ident(rows[0].Text(0))
	}
	// Replicas that filter by database go by the default one.
	err = mysql.Run(ctx, conn, sql+"; USE "+syntax.Ident(name))
	if mysql.Is(err, mysql.ErDenied...) {
		return fmt.Errorf("cannot create a scratch database: %w\n  instep check --sql prints the GRANT that is missing", err)
	}
	return err
}

// setChecks replaces an empty table's CHECK constraints. CREATE TABLE LIKE renames them on MySQL.
func setChecks(ctx context.Context, db *mysql.DB, conn *mysql.Conn, table syntax.Name, checks []syntax.Item) error {
	now, err := db.Definition(ctx, table)
	if err != nil || slices.Equal(now.Checks, checks) || db.IsMariaDB() {
		return err
	}
	var drops, adds []string
	for _, check := range now.Checks {
		drops = append(drops, "DROP CHECK "+syntax.Ident(check.Name))
	}
	for _, check := range checks {
		adds = append(adds, "ADD "+check.Constraint())
	}
	return runAll(ctx, conn, alterSQL(table, drops), alterSQL(table, adds))
}

// alterSQL gives an ALTER TABLE, or "" if there are no clauses.
func alterSQL(table syntax.Name, clauses []string, hints ...string) string {
	if len(clauses) == 0 {
		return ""
	}
	return "ALTER TABLE " + table.SQL() + " " + strings.Join(slices.Concat(clauses, hints), ", ")
}

// packet joins the statements that are not empty.
func packet(statements ...string) string {
	return strings.Join(slices.DeleteFunc(statements, func(s string) bool { return s == "" }), ";\n")
}

func runAll(ctx context.Context, conn *mysql.Conn, statements ...string) error {
	if sql := packet(statements...); sql != "" {
		return mysql.Run(ctx, conn, sql)
	}
	return nil
}

const (
	inPlace = "ALGORITHM = INPLACE"
	// neutralText undoes the settings that a trigger was created under.
	neutralText = "SET NAMES utf8mb4, sql_mode = ''"
)

// keepIndexes gives clauses that change nothing that shows. They stop the server from treating an
// index as one that it made for a foreign key, which it would build anew for another such key.
func keepIndexes(names []string) []string {
	clauses := make([]string, len(names))
	for i, name := range names {
		clauses[i] = "RENAME INDEX " + syntax.Ident(name) + " TO " + syntax.Ident(name)
	}
	return clauses
}

// perChild gives one in-place ALTER for each table among the keys' children.
func perChild(keys []mysql.ForeignKey, clauses func(mysql.ForeignKey) []string) []string {
	var statements []string
	for i, first := range keys {
		if slices.IndexFunc(keys, func(fk mysql.ForeignKey) bool { return fk.Child == first.Child }) < i {
			continue
		}
		var all []string
		for _, fk := range keys[i:] {
			if fk.Child == first.Child {
				all = append(all, slices.DeleteFunc(clauses(fk), func(c string) bool { return slices.Contains(all, c) })...)
			}
		}
		statements = append(statements, alterSQL(first.Child, all, inPlace))
	}
	return statements
}

// addKeysSQL adds foreign keys without touching a row or an index. It needs foreign_key_checks off.
func addKeysSQL(keys []mysql.ForeignKey) []string {
	return perChild(keys, func(fk mysql.ForeignKey) []string { return append(keepIndexes(fk.Indexes), fk.Add()) })
}

func dropKeysSQL(keys []mysql.ForeignKey) []string {
	return perChild(keys, func(fk mysql.ForeignKey) []string { return []string{"DROP FOREIGN KEY " + syntax.Ident(fk.Name)} })
}

// createTriggerSQL gives the statements that create a trigger under the settings that it had.
// They leave those settings on, and end in the body.
func createTriggerSQL(ctx context.Context, db *mysql.DB, t mysql.Trigger, name string, table syntax.Name, precedes, body string) (string, error) {
	head, written := " TRIGGER "+table.Sibling(name).SQL()+" "+t.When+" ON "+table.SQL()+" FOR EACH ROW ", t.Head != nil && name == t.Name
	switch {
	case written:
		head = string(t.Head)
	case t.Definer != "":
		head = "CREATE DEFINER = " + mysql.Account(t.Definer) + head
	default:
		head = "CREATE" + head
	}
	if precedes != "" {
		head += "PRECEDES " + syntax.Ident(precedes) + " "
	}
	if !written && !strings.HasPrefix(t.Charset, "utf8") && strings.ContainsFunc(head, func(r rune) bool { return r > '~' }) {
		row, err := mysql.QueryRow(ctx, db, "SELECT CAST(CONVERT("+syntax.Literal(head)+" USING "+syntax.Ident(t.Charset)+") AS BINARY)")
		if err != nil {
			return "", err
		}
		head = row.Text(0)
	}
	if strings.HasSuffix(body, ";") {
		body += " DO 0" // the server keeps a final semicolon only if a statement follows
	}
	return fmt.Sprintf("SET sql_mode = %s, character_set_client = %s, collation_connection = %s; %s%s",
		syntax.Literal(t.SQLMode), syntax.Literal(t.Charset), syntax.Literal(t.Collation), head, body), nil
}
