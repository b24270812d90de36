package main

import (
	"net"
	"os/exec"
	"slices"

	"instep/internal/testdb"
)

// tool is one way to alter the table.
type tool struct {
	name string
	// command gives the command line for a clause such as MODIFY k BIGINT.
	command func(clause string) []string
}

// installedTools gives every tool its default settings, but for what it needs to run at all.
func installedTools(server *testdb.MySQL, instep string) []tool {
	host, port, _ := net.SplitHostPort(server.Addr)
	client, _ := testdb.Tool("mysql") // the server has just been started from the same place
	return slices.DeleteFunc([]tool{
		{"native", func(clause string) []string {
			return []string{client, "--no-defaults", "-uroot", "-h" + host, "-P" + port, "bench", "-e", "ALTER TABLE t " + clause}
		}},
		{"instep", func(clause string) []string {
			return []string{instep, "apply", server.URL("bench"), "--again", "--rebuild", "-e", "ALTER TABLE t " + clause}
		}},
		{"triggers", func(clause string) []string {
			return []string{instep, "apply", server.URL("bench"), "--again", "--rebuild", "--capture=triggers", "-e", "ALTER TABLE t " + clause}
		}},
		{"pt-osc", func(clause string) []string {
			return []string{"pt-online-schema-change", "--execute", "--no-version-check", "--recursion-method=none", "--alter", clause,
				"h=" + host + ",P=" + port + ",u=root,D=bench,t=t"}
		}},
		{"gh-ost", func(clause string) []string {
			return []string{"gh-ost", "--execute", "--allow-on-master", "--ok-to-drop-table", "--initially-drop-socket-file",
				"--host=" + host, "--port=" + port, "--user=root", "--database=bench", "--table=t", "--alter=" + clause}
		}},
		{"spirit", func(clause string) []string {
			return []string{"spirit", "migrate", "--host=" + server.Addr, "--username=root", "--password=", "--database=bench",
				"--statement=ALTER TABLE t " + clause}
		}},
	}, func(t tool) bool {
		_, err := exec.LookPath(t.command("")[0])
		return err != nil
	})
}
