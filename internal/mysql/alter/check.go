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
	schemaPrivileges = []string{"SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "DROP", "ALTER", "INDEX", "LOCK TABLES", "REFERENCES", "TRIGGER"}
	homePrivileges   = append(slices.Clone(schemaPrivileges), "CREATE TEMPORARY TABLES")
)

// Check implements migrate.Database.
func (s *Server) Check(ctx context.Context) ([]check.Finding, error) {
	var schemas []string
	if s.Schema() != "" {
		schemas = []string{s.Schema()}
	}
	grants, err := s.db.Grants(ctx)
	if err != nil {
		return nil, err
	}
	findings, err := s.baseFindings(ctx, grants, schemas)
	if err != nil {
		return nil, err
	}
	capture, err := s.captureFindings(ctx, grants, schemas)
	if err != nil {
		return nil, err
	}
	triggers, err := s.triggerFindings(ctx, grants)
	if err != nil {
		return nil, err
	}
	strangers, err := s.strangerFindings(ctx)
	if !s.db.IsMariaDB() { // where that schema is off by default
		blockers := grants.Finding("counting writes that are not logged, and naming the sessions that block a lock", "performance_schema", "`performance_schema`.*", "SELECT")
		blockers.Optional, triggers = true, append(triggers, blockers)
	}
	return slices.Concat([]check.Finding{{Name: s.db.Either("MySQL ", "MariaDB ") + s.db.Banner}}, findings, capture, triggers, strangers), err
}

// captureFindings are those of the binary log. They are only warnings if triggers will do instead.
func (s *Server) captureFindings(ctx context.Context, grants *mysql.Grants, schemas []string) ([]check.Finding, error) {
	findings, err := s.binlogFindings(ctx, grants, schemas)
	if err != nil || firstProblem(findings) == "" {
		return findings, err
	}
	instead, err := s.keyLogFindings(ctx, grants)
	if firstProblem(instead) != "" {
		return findings, err
	}
	for i, f := range findings {
		if f.Problem != "" {
			findings[i].Optional, findings[i].Problem = true, f.Problem+"; a rebuild will capture changes by triggers"
		}
	}
	return append(findings, instead...), err
}

func firstProblem(findings []check.Finding) string {
	if i := slices.IndexFunc(findings, func(f check.Finding) bool { return f.Problem != "" }); i >= 0 {
		return findings[i].Problem
	}
	return ""
}

func schemasOf(tables []syntax.Name) (schemas []string) {
	for _, table := range tables {
		if !slices.Contains(schemas, table.Schema) {
			schemas = append(schemas, table.Schema)
		}
	}
	return schemas
}

// requireReady fails unless the server and the account allow a rebuild that involves the tables.
func (s *Server) requireReady(ctx context.Context, tables []syntax.Name, triggers bool) error {
	grants, err := s.db.Grants(ctx)
	if err != nil {
		return err
	}
	findings, err := s.baseFindings(ctx, grants, schemasOf(tables))
	var capture []check.Finding
	if err == nil && triggers {
		capture, err = s.keyLogFindings(ctx, grants)
	} else if err == nil && s.db.IsMariaDB() { // whose swap makes triggers
		capture = []check.Finding{{}}
		capture[0], err = s.creatingFinding(ctx, grants)
	}
	// If triggers will not do either, the binary log may be the easier to mend.
	if err == nil && (!triggers || firstProblem(capture) != "") {
		var logged []check.Finding
		logged, err = s.binlogFindings(ctx, grants, schemasOf(tables))
		capture = append(logged, capture...)
	}
	var problems []string
	for _, f := range append(findings, capture...) {
		if f.Problem != "" {
			problems = append(problems, "\n  "+f.Problem+"; to mend it: "+f.Remedy())
		}
	}
	if err == nil && len(problems) > 0 {
		return fmt.Errorf("cannot rebuild %s:%s", tables[0], strings.Join(problems, ""))
	}
	return err
}

// globals are a server's variables.
type globals map[string]string

func (g globals) finding(name, want, why, sql, advice string) check.Finding {
	if g[name] == want {
		return check.Finding{Name: name + " is " + want}
	}
	return check.Finding{Name: name, Problem: fmt.Sprintf("%s is %s, %s", name, g[name], why), SQL: sql, Advice: advice}
}

// persist gives the statement that sets a global variable, for good where the server can.
func (s *Server) persist(assignment string) string {
	return s.db.Either("SET PERSIST ", "SET GLOBAL ") + assignment + ";"
}

// baseFindings are what any rebuild needs.
func (s *Server) baseFindings(ctx context.Context, grants *mysql.Grants, schemas []string) ([]check.Finding, error) {
	values, err := s.db.Variables(ctx, "read_only")
	if err != nil {
		return nil, err
	}
	cluster, err := clusterFinding(ctx, s.db)
	findings := []check.Finding{
		globals(values).finding("read_only", "OFF", "so this is probably a replica", "", "point instep at the primary"),
		cluster,
		grants.Finding("reading InnoDB's dictionary", "", "*.*", "PROCESS"),
	}
	for _, schema := range schemas {
		findings = append(findings, grants.Finding("changing tables in "+schema, schema, syntax.Ident(schema)+".*", schemaPrivileges...))
	}
	const purpose = "instep's own databases"
	homes := "`" + homeSchema + "%`.*"
	if !grants.Wildcards { // and the scratch databases have no fixed names
		homes = "*.*"
	}
	home := grants.Finding(purpose, homeSchema, homes, homePrivileges...)
	if home.Problem == "" {
		home = grants.Finding(purpose, scratchPrefix, homes, homePrivileges...)
	}
	return append(findings, home), err
}

// binlogFindings are what it takes to capture changes from the binary log.
func (s *Server) binlogFindings(ctx context.Context, grants *mysql.Grants, schemas []string) ([]check.Finding, error) {
	values, err := s.db.Variables(ctx, "log_bin", "binlog_format", "binlog_order_commits")
	g := globals(values)
	findings := []check.Finding{g.finding("log_bin", "ON", "so there is no log to read", "", "restart the server with log-bin; on RDS, turn on automated backups")}
	if err != nil || g["log_bin"] != "ON" {
		return findings, err
	}
	findings = append(findings, g.finding("binlog_format", "ROW", "so writes may be logged without their rows", s.persist("binlog_format = 'ROW'"), "then reconnect the application"),
		grants.Finding("reading the binary log", "", "*.*", s.db.Either("REPLICATION CLIENT", "BINLOG MONITOR"), "REPLICATION SLAVE"))
	if !s.db.IsMariaDB() { // which always does
		findings = append(findings, g.finding("binlog_order_commits", "ON", "so a logged write may stay invisible for any time", s.persist("binlog_order_commits = ON"), ""))
	}
	replicated, err := replicatedFinding(ctx, s.db, false)
	if err != nil {
		return nil, err
	}
	logged, err := binlog.Completeness(ctx, s.db, append(slices.Clone(schemas), homeSchema), false)
	if mysql.Is(err, mysql.ErDenied...) {
		return append(findings, replicated), nil // reported with the privileges
	}
	return append(findings, replicated, logged), err
}

// keyLogFindings are what it takes to capture them by triggers.
func (s *Server) keyLogFindings(ctx context.Context, grants *mysql.Grants) ([]check.Finding, error) {
	creating, err := s.creatingFinding(ctx, grants)
	if err != nil {
		return nil, err
	}
	findings := []check.Finding{creating}
	values, err := s.db.Variables(ctx, "log_bin", "binlog_format")
	if err != nil {
		return nil, err
	}
	if values["log_bin"] == "ON" && values["binlog_format"] == "STATEMENT" && len(grants.Missing("", "SUPER")) > 0 {
		findings = append(findings, grants.Finding("logging the copy as rows", "", "*.*", s.db.Either("SESSION_VARIABLES_ADMIN", "BINLOG ADMIN")))
	}
	replicated, err := replicatedFinding(ctx, s.db, true)
	return append(findings, replicated), err
}

func (s *Server) creatingFinding(ctx context.Context, grants *mysql.Grants) (check.Finding, error) {
	f := check.Finding{Name: "creating triggers"}
	row, err := mysql.QueryRow(ctx, s.db, "SELECT @@log_bin AND NOT @@log_bin_trust_function_creators")
	if err == nil && row.Bool(0) && len(grants.Missing("", "SUPER")) > 0 {
		f.Problem, f.SQL = "with the binary log on, "+grants.Account+" may not create triggers", s.persist("log_bin_trust_function_creators = ON")
	}
	return f, err
}

// triggerFindings says whether the account could make the database's triggers again.
func (s *Server) triggerFindings(ctx context.Context, grants *mysql.Grants) ([]check.Finding, error) {
	rows, err := s.db.Query(ctx, "SELECT DISTINCT definer FROM information_schema.triggers WHERE trigger_schema <> 'sys' AND "+syntax.Literal(s.Schema())+" IN ('', trigger_schema)")
	if err != nil || len(rows) == 0 && !s.db.IsMariaDB() { // whose swap makes triggers of its own
		return nil, err
	}
	creating, err := s.creatingFinding(ctx, grants)
	definers := check.Finding{Name: "keeping the triggers' definers"}
	if slices.ContainsFunc(rows, func(row mysql.Row) bool { return mysql.Account(row.Text(0)) != grants.Account }) {
		// SYSTEM_USER is needed to name an account that has it, such as root.
		privileges := []string{"SET_ANY_DEFINER", "SYSTEM_USER"}
		if s.db.IsMariaDB() {
			privileges = []string{"SET USER"}
		} else if s.db.Version < 80200 {
			privileges[0] = "SET_USER_ID"
		}
		definers = grants.Finding("keeping the triggers' definers", "", "*.*", privileges...)
		definers.Optional = len(grants.Missing("", privileges[0])) == 0
	}
	return []check.Finding{creating, definers}, err
}
