package script

import (
	"context"
	"fmt"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// OpenDry opens a session in which a script's SET statements can be tried without effect. The caller must close it.
func OpenDry(ctx context.Context, db *mysql.DB) (*mysql.Conn, error) {
	conn, err := db.UserConn(ctx)
	if err != nil {
		return nil, err
	}
	// Without some default database the server reports that before it reports a syntax error.
	if err := mysql.Run(ctx, conn, "USE information_schema; SET lock_wait_timeout = 1"); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// TrySet gives a dry session the settings of a SET. It passes over a user variable that is
// computed by more than functions of text, since that may depend on earlier statements or have effects.
func TrySet(ctx context.Context, conn *mysql.Conn, p Part) error {
	if p.Kind != syntax.Session {
		return nil
	}
	if ts := p.Tokens(); !ts.HasPrefix("SET") || syntax.SetsOnlyUserVars(ts) && !onlyEditsText(ts) {
		return nil
	}
	if err := mysql.Run(ctx, conn, p.SQL); !mysql.IsRefusal(err) {
		return err
	}
	return nil // it is judged when it runs
}

// onlyEditsText reports whether a statement reads no table or sequence, and calls only the functions with which a sql_mode is put together.
func onlyEditsText(ts syntax.Tokens) bool {
	for i, t := range ts {
		callee := ts.At(i - 1)
		known := callee.IsAny("SELECT", "CONCAT", "CONCAT_WS", "REPLACE", "IF", "IFNULL", "NULLIF", "COALESCE") && !ts.At(i-2).Is(".")
		if t.IsAny("FROM", "FOR") || t.Is("(") && callee.IsName() && !known {
			return false
		}
	}
	return true
}

// SessionReset gives the statements that take back a file's settings, for those that bear most on a plan.
func SessionReset(ctx context.Context, db *mysql.DB) (string, error) {
	conn, err := OpenDry(ctx, db)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	row, err := mysql.QueryRow(ctx, conn, "SELECT @@sql_mode, @@foreign_key_checks, @@character_set_client, @@collation_connection")
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("SET NAMES %s COLLATE %s; SET sql_mode = '%s', foreign_key_checks = %d, autocommit = 1; USE %s",
		row.Text(2), row.Text(3), row.Text(0), row.Int(1), syntax.Ident(db.Address.Schema())), nil
}
