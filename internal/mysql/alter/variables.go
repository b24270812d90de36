package alter

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// variables maps what a script's statements have left in its session, @variables and
// last_insert_id, to their values as SQL. With them in the journal, a resumed script reads what
// it would have read, and nothing is evaluated twice.
type variables map[string]string

// variableNames returns those of the variables that the unit may set.
func (u unit) variableNames() map[string]bool {
	names := map[string]bool{"@@last_insert_id": true}
	for _, p := range u.parts {
		for _, t := range p.tokens() {
			if t.Kind == syntax.UserVar && p.kind != syntax.DDL {
				names[strings.ToLower(t.Text)] = true
			}
		}
	}
	return names
}

// capture returns the variables with the named ones read afresh.
func (v variables) capture(ctx context.Context, conn *mysql.Conn, names map[string]bool) (variables, error) {
	now := variables{}
	maps.Copy(now, v)
	for name := range names {
		row, err := mysql.QueryRow(ctx, conn, fmt.Sprintf("SELECT %s, HEX(CAST(%[1]s AS BINARY)), CHARSET(%[1]s), COLLATION(%[1]s) LIMIT 1", name))
		if err != nil {
			return nil, err
		}
		now[name] = literalOf(row)
		if syntax.MayHoldPassword(row.Text(0)) {
			delete(now, name) // a resume runs its SET again instead
		}
	}
	return now, nil
}

func literalOf(row mysql.Row) string {
	switch kind := row.Type(0); {
	case row.IsNull(0):
		return "NULL"
	case strings.HasSuffix(kind, "INT"), kind == "DECIMAL":
		return row.Text(0)
	case kind == "DOUBLE":
		text, _ := hex.DecodeString(row.Text(1))
		if strings.Contains(string(text), "e") {
			return string(text)
		}
		return string(text) + "e0"
	}
	return "_" + row.Text(2) + " X'" + row.Text(1) + "' COLLATE " + syntax.Ident(row.Text(3))
}

func (v variables) restore(ctx context.Context, conn *mysql.Conn) error {
	for _, name := range slices.Sorted(maps.Keys(v)) {
		if err := mysql.Run(ctx, conn, "SET "+name+" = "+v[name]); err != nil {
			return err
		}
	}
	return nil
}

// restoreSession puts the user's session in the state that the finished statements left it in.
func (s *script) restoreSession(ctx context.Context, done int, saved []byte) error {
	conn := s.claim.session
	if name := s.units[done].needs; name != "" {
		return fmt.Errorf("temporary table %s was lost when the script was interrupted\n  apply the remaining statements with one that makes it again", name)
	}
	if saved != nil {
		if err := json.Unmarshal(saved, &s.variables); err != nil {
			return fmt.Errorf("this run's session in instep.apply_runs is damaged: %w", err)
		}
	}
	// Before as well as after, because settings are often made from variables and saved in them.
	if err := s.variables.restore(ctx, conn); err != nil {
		return err
	}
	for _, u := range s.units[:done] {
		for _, p := range u.parts {
			if p.kind != syntax.Session || syntax.SetsOnlyUserVars(p.tokens()) && !syntax.MayHoldPassword(p.sql) {
				continue
			}
			// An old PREPARE may no longer fit the schema, and matters only if it is executed again.
			if err := mysql.Run(ctx, conn, p.sql); err != nil && (!mysql.IsRefusal(err) || p.tokens().At(0).IsAny("SET", "USE")) {
				return fmt.Errorf("cannot repeat the session's setting from %s: %w", p.origin, err)
			}
		}
	}
	return s.variables.restore(ctx, conn)
}

func readSettings(ctx context.Context, conn *mysql.Conn) (settings, error) {
	row, err := mysql.QueryRow(ctx, conn, "SELECT @@sql_mode, @@time_zone, @@foreign_key_checks, @@sql_log_bin, "+
		"UNIX_TIMESTAMP('2020-01-01') = 1577836800 AND UNIX_TIMESTAMP('2020-07-01') = 1593561600, VERSION() LIKE '%MariaDB%' LIMIT 1")
	if err != nil {
		return settings{}, err
	}
	return settings{SQLMode: row.Text(0), TimeZone: row.Text(1), ForeignKeyChecks: row.Bool(2), LogBin: row.Bool(3), UTC: row.Bool(4), MariaDB: row.Bool(5)}, nil
}
