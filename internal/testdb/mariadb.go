package testdb

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// StartMariaDB makes a new server. It has MariaDB's default settings, but for the options and for
// a binary log like MySQL's: in row format, with what the server applies as a replica.
// Hasty and Logged suit it too.
func StartMariaDB(ctx context.Context, options ...string) (*MySQL, error) {
	return (&MySQL{MariaDB: true, options: options}).create(ctx)
}

// mariaDBTool looks only for MariaDB's own names, so that it never finds one of MySQL's programs.
func mariaDBTool(name string) (string, error) {
	name = strings.NewReplacer("_", "-", "mysqldump", "mariadb-dump", "mysql", "mariadb").Replace(name)
	return findTool(name, "mariadb", cached("mariadb", "usr", "sbin", name), cached("mariadb", "usr", "bin", name), name, "/usr/sbin/"+name)
}

func baseDir(program string) string { return "--basedir=" + filepath.Dir(filepath.Dir(program)) }

func mariaDBOptions(mariadbd string) []string {
	return []string{baseDir(mariadbd), "--log-bin=binlog", "--binlog-format=ROW", "--log-slave-updates", "--relay-log=relay", "--pid-file=pid"}
}

func (m *MySQL) initializeMariaDB(ctx context.Context) error {
	install, err := mariaDBTool("mysql_install_db")
	if err != nil {
		return err
	}
	data := filepath.Join(m.dir, "data")
	return fromTemplate(install, data, func() error {
		out, err := exec.CommandContext(ctx, install, "--no-defaults", baseDir(install), "--datadir="+data, "--tmpdir="+m.dir, "--auth-root-authentication-method=normal",
			"--skip-test-db", "--skip-name-resolve", "--innodb-flush-method=nosync", "--debug-no-sync").CombinedOutput()
		if err != nil {
			return fmt.Errorf("mariadb-install-db: %w\n%s", err, out)
		}
		return nil
	})
}
