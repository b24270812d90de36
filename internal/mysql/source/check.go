package source

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"instep/internal/check"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
	"instep/internal/schema"
)

// showsKeys is the setting that shows generated invisible primary keys.
const showsKeys = "show_gipk_in_create_table_and_information_schema"

// Check reports on the settings, the privileges and the tables.
func (s *Source) Check(ctx context.Context) ([]check.Finding, error) {
	findings, grants, err := s.readiness(ctx)
	if err != nil {
		return nil, err
	}
	c, err := s.readCatalog(ctx, nil)
	if err != nil {
		return nil, err
	}
	databases, err := s.databases(ctx)
	if err != nil {
		return nil, err
	}
	for _, database := range databases {
		needed := []string{"SELECT"}
		if !s.maria && slices.ContainsFunc(c.names(), func(n schema.Name) bool { return n.Schema == database && c[n].Key == nil }) {
			needed = append(needed, "LOCK TABLES")
		}
		f := grants.Finding("reading "+database, database, syntax.Ident(database)+".*", needed...)
		f.Optional = f.Problem != ""
		if f.Optional {
			f.Problem += ", which leaves out the tables that it cannot see, and may hold up the load of one without a key"
		}
		findings = append(findings, f)
	}
	for _, name := range c.names() {
		if problem, advice, _ := strings.Cut(c[name].Unfit, "; "); problem != "" {
			findings = append(findings, check.Finding{Name: "table " + name.String(), Problem: problem, Advice: advice})
		} else if t := c[name]; t.Key == nil && t.Links != nil {
			findings = append(findings, check.Finding{Name: "table " + name.String(), Optional: true, Advice: "add a primary key",
				Problem: "it has no key, so each cascade from " + t.Links[0].Parent.String() + " loads it again, and frequent ones keep it stale"})
		}
	}
	names, err := s.listTables(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if isScaffold(name.Table) && name.Table != historyTable && s.chosen(name) {
			findings = append(findings, check.Finding{Name: "table " + name.String(), Optional: true,
				Problem: "it is not copied, since it is named like the table of a tool that alters tables online", Advice: "if it is yours, rename it"})
		}
	}
	retention, err := s.retention(ctx)
	return slices.Concat([]check.Finding{{Name: "the source is " + s.db.Banner}}, findings, retention), err
}

// readiness reports on what the stream cannot do without.
func (s *Source) readiness(ctx context.Context) ([]check.Finding, *mysql.Grants, error) {
	grants, err := s.db.Grants(ctx)
	if err != nil {
		return nil, nil, err
	}
	values, err := s.db.Variables(ctx, "log_bin", "binlog_format", "binlog_row_image", "binlog_row_metadata", "binlog_row_value_options", "gtid_mode",
		"log_slave_updates", "log_replica_updates", "basedir", showsKeys)
	if err != nil {
		return nil, nil, err
	}
	privileges := []string{"REPLICATION SLAVE", "REPLICATION CLIENT", "PROCESS"}
	if s.maria {
		privileges = []string{"REPLICATION SLAVE", "BINLOG MONITOR"}
	}
	logged := check.Finding{Name: "log_bin is ON"}
	if values["log_bin"] != "ON" {
		logged.Problem, logged.Advice = "the binary log is off", "restart the server with log_bin; on RDS, turn on automated backups"
	}
	findings := []check.Finding{
		grants.Finding("reading the binary log", "", "*.*", privileges...), logged,
		s.setting(values, "binlog_format", "ROW", "writes may be logged without their rows"),
		s.setting(values, "binlog_row_image", "FULL", "rows are logged in part"),
		s.setting(values, "binlog_row_metadata", "FULL", "the log does not describe its rows"),
	}
	if !s.maria {
		findings = append(findings, s.setting(values, "binlog_row_value_options", "", "JSON is logged in part"))
		gtids := check.Finding{Name: "gtid_mode is ON"}
		if values["gtid_mode"] != "ON" {
			gtids.Problem = "gtid_mode is " + values["gtid_mode"] + ", so a copy cannot follow a failover"
			gtids.Advice = "turn GTIDs on"
			gtids.Optional = true
		}
		findings = append(findings, gtids)
	}
	if values[showsKeys] == "OFF" {
		findings = append(findings, s.setting(values, showsKeys, "ON", "the log has columns that the catalog hides"))
	}
	if findings[0].Problem != "" || logged.Problem != "" {
		return findings, grants, nil
	}
	databases, err := s.databases(ctx)
	if err != nil {
		return nil, nil, err
	}
	complete, err := s.completeness(ctx, databases, values["log_slave_updates"] == "OFF" || values["log_replica_updates"] == "OFF", grants)
	return append(findings, complete), grants, err
}

func onRDS(values map[string]string) bool { return strings.HasPrefix(values["basedir"], "/rdsdbbin") }

func (s *Source) setting(values map[string]string, name, want, otherwise string) check.Finding {
	f := check.Finding{Name: name + " is " + want}
	if want == "" {
		f.Name += "empty"
	}
	if values[name] == want {
		return f
	}
	f.Problem = fmt.Sprintf("%s is %s, so %s", name, values[name], otherwise)
	inGroup := fmt.Sprintf("on RDS, set %s to '%s' in the parameter group", name, want)
	switch {
	case onRDS(values):
		f.Advice = inGroup + ", then reconnect the application"
	case s.maria:
		f.SQL, f.Advice = fmt.Sprintf("SET GLOBAL %s = '%s';", name, want), "and put it in my.cnf ("+inGroup+"), then reconnect the application"
	default:
		f.SQL, f.Advice = fmt.Sprintf("SET PERSIST %s = '%s';", name, want), "("+inGroup+") then reconnect the application"
	}
	return f
}

// retention warns of a log that is kept for so short a time that a pause would cost a reload.
func (s *Source) retention(ctx context.Context) ([]check.Finding, error) {
	const day = 24 * 60 * 60
	values, err := s.db.Variables(ctx, "basedir")
	if err != nil {
		return nil, err
	}
	f := check.Finding{Name: "the binary log is kept for a day or more"}
	query, mend := "SELECT NULLIF(@@binlog_expire_logs_seconds, 0)", "raise binlog_expire_logs_seconds"
	if onRDS(values) {
		query, mend = "SELECT COALESCE(MAX(value) * 3600, 0) FROM mysql.rds_configuration WHERE name = 'binlog retention hours'",
			"CALL mysql.rds_set_configuration('binlog retention hours', 168);"
	}
	row, err := mysql.QueryRow(ctx, s.db, query)
	switch {
	case mysql.IsRefusal(err):
		f.Problem = "instep cannot tell for how long the binary log is kept"
		f.Advice = "if it is short: " + mend
		f.Optional = true
	case err != nil:
		return nil, err
	case !row.IsNull(0) && row.Int(0) < day:
		f.Problem = fmt.Sprintf("the binary log is kept for %d seconds, and a copy that falls further behind is loaded again", row.Int(0))
		f.Advice = mend
		f.Optional = true
	}
	return []check.Finding{f}, nil
}
