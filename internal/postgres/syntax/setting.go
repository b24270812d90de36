package syntax

import (
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
)

// setConfig returns the three constants of a SELECT set_config(...), as pg_dump writes it, or nil.
func (s Statement) setConfig() []*pg.Node {
	query := s.Node.GetSelectStmt()
	if len(query.GetTargetList()) != 1 || len(query.FromClause) > 0 || query.WhereClause != nil {
		return nil
	}
	call := query.TargetList[0].GetResTarget().GetVal().GetFuncCall()
	if len(call.GetArgs()) != 3 || RelationOf(call.Funcname).Relname != "set_config" {
		return nil
	}
	name := call.Args[0].GetAConst()
	value := call.Args[1].GetAConst()
	local := call.Args[2].GetAConst()
	if name.GetSval() == nil || value.GetSval() == nil || local.GetBoolval() == nil {
		return nil
	}
	return call.Args
}

// Local reports whether the statement is a setting that ends with its transaction.
func (s Statement) Local() bool {
	if args := s.setConfig(); args != nil {
		return args[2].GetAConst().GetBoolval().Boolval
	}
	return s.Node.GetVariableSetStmt().GetIsLocal()
}

// Lasting gives a setting as one that lasts for the session, or "" if it is another statement or
// one that only a transaction can have.
func (s Statement) Lasting() string {
	if args := s.setConfig(); args != nil {
		name := postgres.EscapedLiteral(args[0].GetAConst().GetSval().Sval)
		value := postgres.EscapedLiteral(args[1].GetAConst().GetSval().Sval)
		return "SELECT pg_catalog.set_config(" + name + ", " + value + ", false)"
	}
	switch set := s.Node.GetVariableSetStmt(); {
	case set == nil || strings.HasPrefix(set.Name, "TRANSACTION"):
		return ""
	case !set.IsLocal:
		return s.SQL
	}
	return "SET" + s.SQL[strings.Index(strings.ToUpper(s.SQL), "LOCAL")+len("LOCAL"):]
}

// SettingName returns the name of the setting that the statement changes, or "".
func (s Statement) SettingName() string {
	if args := s.setConfig(); args != nil {
		return args[0].GetAConst().GetSval().Sval
	}
	return s.Node.GetVariableSetStmt().GetName()
}
