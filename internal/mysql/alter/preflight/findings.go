package preflight

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/check"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/syntax"
)

var (
	// SchemaPrivileges are those that a rebuild needs on each database that it involves.
	SchemaPrivileges = []string{
		"SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "DROP", "ALTER", "INDEX", "LOCK TABLES", "REFERENCES", "TRIGGER",
	}
	homePrivileges = append(slices.Clone(SchemaPrivileges), "CREATE TEMPORARY TABLES")
)

const readOnly = "read_only"

// globals are a server's variables.
type globals map[string]string

func (g globals) finding(name, want, why, sql, advice string) check.Finding {
	if g[name] == want {
		return check.Finding{Name: name + " is " + want}
	}
	return check.Finding{Name: name, Problem: fmt.Sprintf("%s is %s, %s", name, g[name], why), SQL: sql, Advice: advice}
}

// persist gives the statement that sets a global variable, for good where the server can.
func (in *inspector) persist(assignment string) string {
	return in.db.Either("SET PERSIST ", "SET GLOBAL ") + assignment + ";"
}

// baseFindings are what any rebuild needs.
func (in *inspector) baseFindings(ctx context.Context, schemas []string) ([]check.Finding, error) {
	values, err := in.db.Variables(ctx, readOnly)
	if err != nil {
		return nil, err
	}
	cluster, err := clusterFinding(ctx, in.db)
	findings := []check.Finding{
		globals(values).finding(readOnly, "OFF", "so this is probably a replica", "", "point instep at the primary"),
		cluster,
		in.grants.Finding("reading InnoDB's dictionary", "", "*.*", "PROCESS"),
	}
	for _, schema := range schemas {
		findings = append(findings, in.grants.Finding("changing tables in "+schema, schema, syntax.Ident(schema)+".*", SchemaPrivileges...))
	}
	const purpose = "instep's own databases"
	homes := "`" + journal.Schema + "%`.*"
	if !in.grants.Wildcards { // and the scratch databases have no fixed names
		homes = "*.*"
	}
	home := in.grants.Finding(purpose, journal.Schema, homes, homePrivileges...)
	if home.Problem == "" {
		home = in.grants.Finding(purpose, journal.ScratchPrefix, homes, homePrivileges...)
	}
	return append(findings, home), err
}

// captureFindings are those of the binary log. They are only warnings if triggers will do instead.
func (in *inspector) captureFindings(ctx context.Context, schemas []string) ([]check.Finding, error) {
	findings, err := in.binlogFindings(ctx, schemas)
	if err != nil || firstProblem(findings) == "" {
		return findings, err
	}
	instead, err := in.keyLogFindings(ctx)
	if firstProblem(instead) != "" {
		return findings, err
	}
	for i, f := range findings {
		if f.Problem != "" {
			findings[i].Optional = true
			findings[i].Problem = f.Problem + "; a rebuild will capture changes by triggers"
		}
	}
	return append(findings, instead...), err
}

// binlogFindings are what it takes to capture changes from the binary log.
func (in *inspector) binlogFindings(ctx context.Context, schemas []string) ([]check.Finding, error) {
	values, err := in.db.Variables(ctx, "log_bin", "binlog_format", "binlog_order_commits")
	g := globals(values)
	findings := []check.Finding{
		g.finding("log_bin", "ON", "so there is no log to read", "", "restart the server with log-bin; on RDS, turn on automated backups"),
	}
	if err != nil || g["log_bin"] != "ON" {
		return findings, err
	}
	findings = append(findings,
		g.finding("binlog_format", "ROW", "so writes may be logged without their rows", in.persist("binlog_format = 'ROW'"),
			"then reconnect the application"),
		in.grants.Finding("reading the binary log", "", "*.*", in.db.Either("REPLICATION CLIENT", "BINLOG MONITOR"), "REPLICATION SLAVE"))
	if !in.db.IsMariaDB() { // which always does
		findings = append(findings, g.finding("binlog_order_commits", "ON", "so a logged write may stay invisible for any time",
			in.persist("binlog_order_commits = ON"), ""))
	}
	replicated, err := ReplicatedWrites(ctx, in.db, false)
	if err != nil {
		return nil, err
	}
	logged, err := binlog.Completeness(ctx, in.db, append(slices.Clone(schemas), journal.Schema), false)
	if mysql.Is(err, mysql.ErDenied...) {
		return append(findings, replicated), nil // reported with the privileges
	}
	return append(findings, replicated, logged), err
}

// keyLogFindings are what it takes to capture them by triggers.
func (in *inspector) keyLogFindings(ctx context.Context) ([]check.Finding, error) {
	creating, err := in.creatingFinding(ctx)
	if err != nil {
		return nil, err
	}
	findings := []check.Finding{creating}
	values, err := in.db.Variables(ctx, "log_bin", "binlog_format")
	if err != nil {
		return nil, err
	}
	if values["log_bin"] == "ON" && values["binlog_format"] == "STATEMENT" && len(in.grants.Missing("", "SUPER")) > 0 {
		privilege := in.db.Either("SESSION_VARIABLES_ADMIN", "BINLOG ADMIN")
		findings = append(findings, in.grants.Finding("logging the copy as rows", "", "*.*", privilege))
	}
	replicated, err := ReplicatedWrites(ctx, in.db, true)
	return append(findings, replicated), err
}

// ownTriggerFindings are what it takes to make the triggers that a rebuild needs for itself.
func (in *inspector) ownTriggerFindings(ctx context.Context, byTriggers bool) ([]check.Finding, error) {
	switch {
	case byTriggers:
		return in.keyLogFindings(ctx)
	case in.db.IsMariaDB(): // whose swap makes triggers
		creating, err := in.creatingFinding(ctx)
		return []check.Finding{creating}, err
	}
	return nil, nil
}

func (in *inspector) creatingFinding(ctx context.Context) (check.Finding, error) {
	f := check.Finding{Name: "creating triggers"}
	row, err := mysql.QueryRow(ctx, in.db, "SELECT @@log_bin AND NOT @@log_bin_trust_function_creators")
	if err == nil && row.Bool(0) && len(in.grants.Missing("", "SUPER")) > 0 {
		f.Problem = "with the binary log on, " + in.grants.Account + " may not create triggers"
		f.SQL = in.persist("log_bin_trust_function_creators = ON")
	}
	return f, err
}

// triggerFindings says whether the account could make the database's triggers again.
func (in *inspector) triggerFindings(ctx context.Context) ([]check.Finding, error) {
	rows, err := in.db.Query(ctx, "SELECT DISTINCT definer FROM information_schema.triggers "+
		"WHERE trigger_schema <> 'sys' AND "+syntax.Literal(in.db.Address.Schema())+" IN ('', trigger_schema)")
	if err != nil || len(rows) == 0 && !in.db.IsMariaDB() { // whose swap makes triggers of its own
		return nil, err
	}
	creating, err := in.creatingFinding(ctx)
	definers := check.Finding{Name: "keeping the triggers' definers"}
	if slices.ContainsFunc(rows, func(row mysql.Row) bool { return mysql.Account(row.Text(0)) != in.grants.Account }) {
		// SYSTEM_USER is needed to name an account that has it, such as root.
		privileges := []string{"SET_ANY_DEFINER", "SYSTEM_USER"}
		if in.db.IsMariaDB() {
			privileges = []string{"SET USER"}
		} else if in.db.Version < 80200 {
			privileges[0] = "SET_USER_ID"
		}
		definers = in.grants.Finding("keeping the triggers' definers", "", "*.*", privileges...)
		definers.Optional = len(in.grants.Missing("", privileges[0])) == 0
	}
	return []check.Finding{creating, definers}, err
}

// performanceSchemaFindings are only warnings. MariaDB gets none, since it has that schema off by default.
func (in *inspector) performanceSchemaFindings() []check.Finding {
	if in.db.IsMariaDB() {
		return nil
	}
	const purpose = "counting writes that are not logged, and naming the sessions that block a lock"
	f := in.grants.Finding(purpose, "performance_schema", "`performance_schema`.*", "SELECT")
	f.Optional = true
	return []check.Finding{f}
}
