package source

import (
	"context"
	"fmt"
	"strings"

	"instep/internal/check"
	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/source/catalog"
	"instep/internal/mysql/source/server"
	"instep/internal/replicate/contract"
)

// showsKeys is the setting that shows generated invisible primary keys.
const showsKeys = "show_gipk_in_create_table_and_information_schema"

// preflight checks the server's settings and the account's privileges.
type preflight struct {
	server  *server.Server
	catalog catalog.Reader
}

// requireReady fails for all that readiness finds and that is not optional.
func (p preflight) requireReady(ctx context.Context) error {
	findings, _, err := p.readiness(ctx)
	if err != nil {
		return err
	}
	var problems []string
	for _, f := range findings {
		if f.Problem != "" && !f.Optional {
			problems = append(problems, "\n  "+f.Problem+"; to fix it: "+f.Remedy())
		}
	}
	if problems != nil {
		return contract.Fatalf("cannot follow %s:%s", p.server.DB.Address, strings.Join(problems, ""))
	}
	return nil
}

// readiness reports on what the stream cannot do without.
func (p preflight) readiness(ctx context.Context) ([]check.Finding, *mysql.Grants, error) {
	grants, err := p.server.DB.Grants(ctx)
	if err != nil {
		return nil, nil, err
	}
	values, err := p.server.DB.Variables(ctx, "log_bin", "binlog_format", "binlog_row_image", "binlog_row_metadata",
		"binlog_row_value_options", "gtid_mode", "log_slave_updates", "log_replica_updates", "basedir", showsKeys)
	if err != nil {
		return nil, nil, err
	}
	privileges := []string{"REPLICATION SLAVE", "REPLICATION CLIENT", "PROCESS"}
	if p.server.MariaDB {
		privileges = []string{"REPLICATION SLAVE", "BINLOG MONITOR"}
	}
	logged := check.Finding{Name: "log_bin is ON"}
	if values["log_bin"] != "ON" {
		logged.Problem = "the binary log is off"
		logged.Advice = "restart the server with log_bin; on RDS, turn on automated backups"
	}
	findings := []check.Finding{
		grants.Finding("reading the binary log", "", "*.*", privileges...), logged,
		p.setting(values, "binlog_format", "ROW", "writes may be logged without their rows"),
		p.setting(values, "binlog_row_image", "FULL", "rows are logged in part"),
		p.setting(values, "binlog_row_metadata", "FULL", "the log does not describe its rows"),
	}
	if !p.server.MariaDB {
		findings = append(findings, p.setting(values, "binlog_row_value_options", "", "JSON is logged in part"))
		gtids := check.Finding{Name: "gtid_mode is ON"}
		if values["gtid_mode"] != "ON" {
			gtids.Problem = "gtid_mode is " + values["gtid_mode"] + ", so a copy cannot follow a failover"
			gtids.Advice = "turn GTIDs on"
			gtids.Optional = true
		}
		findings = append(findings, gtids)
	}
	if values[showsKeys] == "OFF" {
		findings = append(findings, p.setting(values, showsKeys, "ON", "the log has columns that the catalog hides"))
	}
	if findings[0].Problem != "" || logged.Problem != "" {
		return findings, grants, nil
	}
	databases, err := p.catalog.Databases(ctx)
	if err != nil {
		return nil, nil, err
	}
	complete, err := p.completeness(ctx, databases, skipsReplicated(values), grants)
	return append(findings, complete), grants, err
}

func skipsReplicated(values map[string]string) bool {
	return values["log_slave_updates"] == "OFF" || values["log_replica_updates"] == "OFF"
}

func onRDS(values map[string]string) bool { return strings.HasPrefix(values["basedir"], "/rdsdbbin") }

func (p preflight) setting(values map[string]string, name, want, otherwise string) check.Finding {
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
	case p.server.MariaDB:
		f.SQL = fmt.Sprintf("SET GLOBAL %s = '%s';", name, want)
		f.Advice = "and put it in my.cnf (" + inGroup + "), then reconnect the application"
	default:
		f.SQL = fmt.Sprintf("SET PERSIST %s = '%s';", name, want)
		f.Advice = "(" + inGroup + ") then reconnect the application"
	}
	return f
}

// retention warns of a log that is kept for so short a time that a pause would cost a reload.
func (p preflight) retention(ctx context.Context) ([]check.Finding, error) {
	const day = 24 * 60 * 60
	values, err := p.server.DB.Variables(ctx, "basedir")
	if err != nil {
		return nil, err
	}
	f := check.Finding{Name: "the binary log is kept for a day or more"}
	query := "SELECT NULLIF(@@binlog_expire_logs_seconds, 0)"
	fix := "raise binlog_expire_logs_seconds"
	if onRDS(values) {
		query = "SELECT COALESCE(MAX(value) * 3600, 0) FROM mysql.rds_configuration WHERE name = 'binlog retention hours'"
		fix = "CALL mysql.rds_set_configuration('binlog retention hours', 168);"
	}
	row, err := mysql.QueryRow(ctx, p.server.DB, query)
	switch {
	case mysql.IsRefusal(err):
		f.Problem = "instep cannot tell for how long the binary log is kept"
		f.Advice = "if it is short: " + fix
		f.Optional = true
	case err != nil:
		return nil, err
	case !row.IsNull(0) && row.Int(0) < day:
		f.Problem = fmt.Sprintf("the binary log is kept for %d seconds, and a copy that falls further behind is loaded again", row.Int(0))
		f.Advice = fix
		f.Optional = true
	}
	return []check.Finding{f}, nil
}

// completeness looks for writes that the log leaves out. Only MariaDB has a privilege of its own for
// listing what a server replicates. Without that an account can still count the connections that run.
func (p preflight) completeness(ctx context.Context, databases []string, skips bool, grants *mysql.Grants) (check.Finding, error) {
	f, err := binlog.Completeness(ctx, p.server.DB, databases, skips)
	if !mysql.Is(err, mysql.ErDenied...) {
		return f, err
	}
	if f.Problem != "" {
		return f, nil
	}
	replicates, err := p.replicates(ctx)
	if replicates {
		f.Problem = "writes that this server replicates are not logged"
		f.Advice = "restart it with log_slave_updates"
		return f, nil
	}
	f.Optional = true
	f.Problem = "if this server is a replica that has been stopped, the writes that it replicates are not logged"
	f.SQL = "GRANT SLAVE MONITOR ON *.* TO " + grants.Account + ";"
	f.Advice = "lets instep tell"
	return f, err
}

// replicates reports whether the server applies another's writes now.
func (p preflight) replicates(ctx context.Context) (bool, error) {
	if !p.server.MariaDB {
		channels, err := p.server.DB.Channels(ctx)
		return len(channels) > 0, err
	}
	status, err := p.server.DB.Status(ctx, "Slaves_running")
	return err == nil && status["slaves_running"] != "0", err
}

// requireLogged fails once a server has become a replica whose log leaves out what it replicates.
func (p preflight) requireLogged(ctx context.Context) error {
	values, err := p.server.DB.Variables(ctx, "log_slave_updates", "log_replica_updates")
	if err != nil || !skipsReplicated(values) {
		return err
	}
	replicates, err := p.replicates(ctx)
	if replicates {
		return contract.Fatalf("%s has become a replica, and does not log the writes that it replicates\n"+
			"  restart it with log_slave_updates, or name the primary as the source; then run: instep resync PIPELINE '*'", p.server.DB.Address)
	}
	return err
}
