package alter

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/check"
	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/syntax"
)

var (
	globalPrivileges = []string{"PROCESS", "REPLICATION CLIENT", "REPLICATION SLAVE"}
	schemaPrivileges = []string{"SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "DROP", "ALTER", "INDEX", "LOCK TABLES", "REFERENCES", "TRIGGER"}
	homePrivileges   = append(slices.Clone(schemaPrivileges), "CREATE TEMPORARY TABLES")
)

// Check implements migrate.Database.
func (s *Server) Check(ctx context.Context) ([]check.Finding, error) {
	var schemas []string
	if s.Schema() != "" {
		schemas = []string{s.Schema()}
	}
	findings, grants, err := s.readiness(ctx, schemas)
	if err != nil {
		return nil, err
	}
	triggers, err := s.triggerFindings(ctx, grants)
	if err != nil {
		return nil, err
	}
	blockers := grants.Finding("naming the sessions that block a lock", "performance_schema", "`performance_schema`.*", "SELECT")
	blockers.Optional = true
	return slices.Concat([]check.Finding{{Name: "MySQL " + s.db.Banner}}, findings, triggers, []check.Finding{blockers}), nil
}

// requireReady fails unless the server and the account allow a rebuild that involves the tables.
func (s *Server) requireReady(ctx context.Context, tables []syntax.Name) error {
	var schemas []string
	for _, table := range tables {
		if !slices.Contains(schemas, table.Schema) {
			schemas = append(schemas, table.Schema)
		}
	}
	findings, _, err := s.readiness(ctx, schemas)
	if err != nil {
		return err
	}
	var problems []string
	for _, f := range findings {
		if f.Problem != "" {
			problems = append(problems, "\n  "+f.Problem+"; to mend it: "+f.Remedy())
		}
	}
	if len(problems) > 0 {
		return fmt.Errorf("cannot rebuild %s:%s", tables[0], strings.Join(problems, ""))
	}
	return nil
}

func (s *Server) readiness(ctx context.Context, schemas []string) ([]check.Finding, *mysql.Grants, error) {
	grants, err := s.db.Grants(ctx)
	if err != nil {
		return nil, nil, err
	}
	findings, err := s.settingFindings(ctx, schemas)
	if err != nil {
		return nil, nil, err
	}
	findings = append(findings, grants.Finding("reading the binary log", "", "*.*", globalPrivileges...))
	for _, schema := range schemas {
		findings = append(findings, grants.Finding("changing tables in "+schema, schema, syntax.Ident(schema)+".*", schemaPrivileges...))
	}
	const purpose, homes = "instep's own databases", "`" + homeSchema + "%`.*"
	home := grants.Finding(purpose, homeSchema, homes, homePrivileges...)
	if home.Problem == "" {
		home = grants.Finding(purpose, scratchPrefix, homes, homePrivileges...)
	}
	return append(findings, home), grants, nil
}

func (s *Server) settingFindings(ctx context.Context, schemas []string) ([]check.Finding, error) {
	values, err := s.db.Variables(ctx, "read_only", "log_bin", "binlog_format", "binlog_order_commits", "log_slave_updates", "log_replica_updates")
	if err != nil {
		return nil, err
	}
	setting := func(name, want, why, sql, advice string) check.Finding {
		if values[name] == want {
			return check.Finding{Name: name + " is " + want}
		}
		return check.Finding{Name: name, Problem: fmt.Sprintf("%s is %s, %s", name, values[name], why), SQL: sql, Advice: advice}
	}
	findings := []check.Finding{
		setting("read_only", "OFF", "so this is probably a replica", "", "point instep at the primary"),
		setting("log_bin", "ON", "so changes cannot be followed", "", "restart the server without skip-log-bin; on RDS, turn on automated backups"),
		setting("binlog_format", "ROW", "so writes may be logged without their rows", "SET PERSIST binlog_format = 'ROW';", "then reconnect the application"),
		setting("binlog_order_commits", "ON", "so a logged write may stay invisible for any time", "SET PERSIST binlog_order_commits = ON;", ""),
	}
	if values["log_bin"] != "ON" {
		return findings, nil
	}
	logged, err := binlog.Completeness(ctx, s.db, append(slices.Clone(schemas), homeSchema), values["log_slave_updates"] == "OFF" || values["log_replica_updates"] == "OFF")
	if mysql.Is(err, mysql.ErDenied...) {
		return findings, nil // reported with the privileges
	}
	return append(findings, logged), err
}

// triggerFindings says whether the account could make the database's triggers again.
func (s *Server) triggerFindings(ctx context.Context, grants *mysql.Grants) ([]check.Finding, error) {
	rows, err := s.db.Query(ctx, "SELECT DISTINCT definer, @@log_bin AND NOT @@log_bin_trust_function_creators FROM information_schema.triggers "+
		"WHERE trigger_schema <> 'sys' AND "+syntax.Literal(s.Schema())+" IN ('', trigger_schema)")
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	creating := check.Finding{Name: "creating triggers"}
	if rows[0].Bool(1) && len(grants.Missing("", "SUPER")) > 0 {
		creating.Problem = "with the binary log on, " + grants.Account + " may not create triggers"
		creating.SQL = "SET PERSIST log_bin_trust_function_creators = ON;"
	}
	definers := check.Finding{Name: "keeping the triggers' definers"}
	if slices.ContainsFunc(rows, func(row mysql.Row) bool { return mysql.Account(row.Text(0)) != grants.Account }) {
		privilege := "SET_ANY_DEFINER"
		if s.db.Version < 80200 {
			privilege = "SET_USER_ID"
		}
		// SYSTEM_USER is needed to name an account that has it, such as root.
		definers = grants.Finding("keeping the triggers' definers", "", "*.*", privilege, "SYSTEM_USER")
		definers.Optional = len(grants.Missing("", privilege)) == 0
	}
	return []check.Finding{creating, definers}, nil
}
