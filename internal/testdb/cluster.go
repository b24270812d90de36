package testdb

import (
	"context"
	"errors"
	"fmt"
	"os"
)

// galeraLibrary is where Debian's galera-4 puts it.
const galeraLibrary = "/usr/lib/galera/libgalera_smm.so"

// StartGalera makes a new MariaDB server that is the one node of a Galera cluster.
func StartGalera(ctx context.Context, options ...string) (*MySQL, error) {
	if _, err := os.Stat(galeraLibrary); err != nil {
		return nil, errors.New("cannot find Galera: run scripts/install-tools galera")
	}
	group, err := FreeAddress(ctx)
	if err != nil {
		return nil, err
	}
	return StartMariaDB(ctx, append(options, "--wsrep-on", "--wsrep-provider="+galeraLibrary, "--wsrep-cluster-address=gcomm://",
		"--wsrep-node-address="+group, "--wsrep-provider-options=gmcast.listen_addr=tcp://"+group+";gcache.size=8M", "--innodb-autoinc-lock-mode=2")...)
}

// StartGroup makes a new MySQL server that is the one member of a multi-primary replication group.
func StartGroup(ctx context.Context, options ...string) (*MySQL, error) {
	m, err := StartMySQL(ctx, append(append(options, WithGTIDs...), "--report-host=127.0.0.1")...)
	if err != nil {
		return nil, err
	}
	// With MySQL's own protocol the members talk on the server's port, which is bound to loopback.
	_, err = m.DB.ExecContext(ctx, `INSTALL PLUGIN group_replication SONAME 'group_replication.so';
SET GLOBAL group_replication_group_name = UUID(), GLOBAL group_replication_single_primary_mode = OFF, GLOBAL group_replication_bootstrap_group = ON,
  GLOBAL group_replication_communication_stack = 'MYSQL', GLOBAL group_replication_local_address = ?;
START GROUP_REPLICATION USER = 'root'`, m.Addr)
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("cannot start Group Replication: %w", err)
	}
	return m, nil
}
