// Package ddl writes and sends the DDL that instep runs on its own account: on a shadow, on the empty
// copies of a rehearsal, and in a swap.
//
// A packet is several statements that are sent as one query. The server runs a packet to its end,
// or to its first error, even if the client dies meanwhile.
package ddl

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

const (
	// InPlace makes the server refuse an ALTER that it could carry out only by copying the table.
	InPlace = "ALGORITHM = INPLACE"
	// NeutralText undoes the settings that CreateTrigger leaves on.
	NeutralText = "SET NAMES utf8mb4, sql_mode = ''"
	// CleanupTimeout bounds the clean-up that goes on after an interrupt.
	CleanupTimeout = 20 * time.Second
)

// Lenient returns the settings that let a session make again what already exists, whatever the
// server's rules for new tables.
func Lenient() []string {
	return []string{
		"innodb_strict_mode = 0",
		"restrict_fk_on_non_standard_key = 0",
		"sql_require_primary_key = 0",
		"sql_generate_invisible_primary_key = 0",
	}
}

// Alter gives an ALTER TABLE, or "" if there are no clauses.
func Alter(table syntax.Name, clauses []string, hints ...string) string {
	if len(clauses) == 0 {
		return ""
	}
	return "ALTER TABLE " + table.SQL() + " " + strings.Join(slices.Concat(clauses, hints), ", ")
}

// Packet joins the statements that are not empty.
func Packet(statements ...string) string {
	return strings.Join(slices.DeleteFunc(statements, func(s string) bool { return s == "" }), ";\n")
}

// Send runs the statements that are not empty, as one packet.
func Send(ctx context.Context, conn *mysql.Conn, statements ...string) error {
	sql := Packet(statements...)
	if sql == "" {
		return nil
	}
	return mysql.Run(ctx, conn, sql)
}

// SetChecks replaces an empty table's CHECK constraints. CREATE TABLE LIKE renames them on MySQL.
func SetChecks(ctx context.Context, db *mysql.DB, conn *mysql.Conn, table syntax.Name, checks []syntax.Item) error {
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
	return Send(ctx, conn, Alter(table, drops), Alter(table, adds))
}

// CreateTrigger gives the statements that create a trigger under the settings that it had.
// They leave those settings on, and end in the body.
func CreateTrigger(ctx context.Context, db *mysql.DB, t mysql.Trigger, name string, table syntax.Name, precedes, body string) (string, error) {
	head := " TRIGGER " + table.Sibling(name).SQL() + " " + t.When + " ON " + table.SQL() + " FOR EACH ROW "
	written := t.Head != nil && name == t.Name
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
