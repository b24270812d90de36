package e2e

import (
	"path/filepath"
	"strings"
	"testing"
)

// MySQL makes an authority and a client's certificate by itself. The server's names no host.
func TestMySQLTLS(t *testing.T) {
	t.Parallel()
	w, err := newWorld(t.Context(), usual)
	must(t, err)
	defer w.close()
	_, err = w.sql(source, `CREATE TABLE t (id INT PRIMARY KEY, v INT);
		CREATE USER e2e_ssl IDENTIFIED BY 'p' REQUIRE SSL; CREATE USER e2e_x509 IDENTIFIED BY 'p' REQUIRE X509; GRANT ALL ON *.* TO e2e_ssl, e2e_x509`)
	must(t, err)
	file := func(name string) string { return filepath.Join(w.server.DataDir(), name+".pem") }
	certificate := "ssl-cert=" + file("client-cert") + "&ssl-key=" + file("client-key")
	for _, c := range []struct{ user, options, failure string }{
		{"e2e_ssl", "", ""},
		{"e2e_x509", "ssl-ca=" + file("ca") + "&" + certificate, ""},
		{"e2e_ssl", "ssl-mode=DISABLED", "Access denied"},
		{"e2e_x509", "ssl-mode=REQUIRED", "Access denied"},
		{"e2e_ssl", "ssl-ca=" + file("client-cert"), "unknown authority"},
		{"e2e_ssl", "ssl-mode=VERIFY_IDENTITY&ssl-ca=" + file("ca"), "cannot validate certificate for 127.0.0.1"},
	} {
		// A rebuild reads the binary log too.
		p, err := w.run("apply", "mysql://"+c.user+":p@"+w.server.Addr+"/"+source+"?"+c.options, "--rebuild", "--capture=binlog", "-e", "ALTER TABLE t COMMENT '"+c.user+"'")
		if (err == nil) != (c.failure == "") || !strings.Contains(p.String(), c.failure) {
			t.Errorf("%s with %q: got %v, and want %q", c.user, c.options, err, c.failure)
		}
	}
	plain, _ := proxied(t, w.server.URL(source), disguising) // it hides the server's offer
	if _, err := w.run("status", plain+"?ssl-mode=REQUIRED"); err == nil || !strings.Contains(err.Error(), "does not support TLS") {
		t.Errorf("a server without TLS: got %v", err)
	}
}
