package alter

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/syntax"
)

// userSession is the connection on which the script's statements run.
type userSession struct {
	conn      *mysql.Conn
	variables variables // as the journal has them
}

// restoreSession puts a new connection in the state that the finished units left theirs in.
func restoreSession(ctx context.Context, conn *mysql.Conn, s *script.Script, at migrate.Position) (*userSession, error) {
	if name := s.Units[at.Done].Needs; name != "" {
		return nil, fmt.Errorf("temporary table %s was lost when the script was interrupted\n"+
			"  apply the remaining statements with one that makes it again", name)
	}
	session := &userSession{conn: conn}
	if at.Session != nil {
		if err := json.Unmarshal(at.Session, &session.variables); err != nil {
			return nil, fmt.Errorf("this run's session in instep.apply_runs is damaged: %w", err)
		}
	}
	// Before as well as after, because settings are often made from variables and saved in them.
	if err := session.variables.restore(ctx, conn); err != nil {
		return nil, err
	}
	for _, u := range s.Units[:at.Done] {
		for _, p := range u.Parts {
			if err := session.repeatSetting(ctx, p); err != nil {
				return nil, err
			}
		}
	}
	if err := session.variables.restore(ctx, conn); err != nil {
		return nil, err
	}
	return session, nil
}

// repeatSetting runs a finished statement again if it changed the session in a way that the journal does not hold.
func (s *userSession) repeatSetting(ctx context.Context, p script.Part) error {
	if p.Kind != syntax.Session || syntax.SetsOnlyUserVars(p.Tokens()) && !syntax.MayHoldPassword(p.SQL) {
		return nil
	}
	err := mysql.Run(ctx, s.conn, p.SQL)
	// An old PREPARE may no longer fit the schema, and matters only if it is executed again.
	if err == nil || mysql.IsRefusal(err) && !p.Tokens().At(0).IsAny("SET", "USE") {
		return nil
	}
	return fmt.Errorf("cannot repeat the session's setting from %s: %w", p.Origin, err)
}

// variables maps what a script's statements have left in its session, @variables and
// last_insert_id, to their values as SQL. With them in the journal, a resumed script reads what
// it would have read, and nothing is evaluated twice.
type variables map[string]string

// variableNames returns those of the variables that the unit may set.
func variableNames(u script.Unit) map[string]bool {
	names := map[string]bool{"@@last_insert_id": true}
	for _, p := range u.Parts {
		for _, t := range p.Tokens() {
			if t.Kind == syntax.UserVar && p.Kind != syntax.DDL {
				names[strings.ToLower(t.Text)] = true
			}
		}
	}
	return names
}

// reread returns the variables with the named ones read afresh.
func (v variables) reread(ctx context.Context, conn *mysql.Conn, names map[string]bool) (variables, error) {
	now := variables{}
	maps.Copy(now, v)
	for name := range names {
		query := fmt.Sprintf("SELECT %s, HEX(CAST(%[1]s AS BINARY)), CHARSET(%[1]s), COLLATION(%[1]s) LIMIT 1", name)
		row, err := mysql.QueryRow(ctx, conn, query)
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
