package proxy

import (
	"context"
	"slices"

	"instep/internal/migrate/framework/resend"
	"instep/internal/mysql/syntax"
)

// removalOf says what a statement would drop now.
func (s *session) removalOf(ctx context.Context, c change) (resend.Removal, error) {
	if !s.proxy.record.MayResend() {
		return resend.Other, nil
	}
	ts := c.tokens()
	alter := syntax.ParseAlter(ts, c.schema, c.mode)
	switch {
	case alter != nil && !slices.ContainsFunc(alter.Clauses, isMoreThanKeyDrop):
		return resend.DropsNoRows, nil
	case ts.HasPrefix("DROP") && ts.At(1).IsAny("VIEW", "TRIGGER", "PROCEDURE", "FUNCTION", "EVENT"):
		return resend.DropsNoRows, nil
	case s.state.holdsTables: // instep's own sessions cannot read them
		return resend.Other, nil
	case ts.HasPrefix("DROP", "TABLE", "IF", "EXISTS"), ts.HasPrefix("CREATE", "OR", "REPLACE", "TABLE"):
		return s.removalOfTables(ctx, c.locked)
	}
	return resend.Other, nil
}

func isMoreThanKeyDrop(clause syntax.Clause) bool {
	dropsKey := clause.Tokens.HasPrefix("DROP") && clause.Tokens.At(1).IsAny("INDEX", "KEY", "PRIMARY", "FOREIGN", "CHECK", "CONSTRAINT")
	return !dropsKey && clause.Action != syntax.Algorithm && clause.Action != syntax.Lock
}

func (s *session) removalOfTables(ctx context.Context, tables []syntax.Name) (resend.Removal, error) {
	removal := resend.DropsNoRows
	for _, table := range tables {
		size, err := measure(ctx, s.proxy.db, table)
		if err != nil {
			return resend.Other, err
		}
		if size != empty {
			removal = resend.ClearsRows
		}
	}
	if referenced, err := s.areReferenced(ctx, tables); referenced || err != nil {
		return resend.Other, err
	}
	return removal, nil
}

// areReferenced reports whether another table's foreign key would make the server refuse to drop them.
func (s *session) areReferenced(ctx context.Context, tables []syntax.Name) (bool, error) {
	checks, err := s.server.QueryRow("SELECT @@foreign_key_checks + 0 LIMIT 1")
	if err != nil || checks[0] == "0" {
		return false, err
	}
	for _, table := range tables {
		children, err := s.proxy.db.AllChildren(ctx, table)
		if err != nil {
			return false, err
		}
		if slices.ContainsFunc(children, func(child syntax.Name) bool { return !slices.Contains(tables, s.proxy.db.Fold(child)) }) {
			return true, nil
		}
	}
	return false, nil
}
