package e2e

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"instep/internal/testseed"
)

// TestNoSecretIsEchoed puts addresses, well formed and not, in every place that takes text.
func TestNoSecretIsEchoed(t *testing.T) {
	t.Parallel()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = listener.Close() }()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	dir := t.TempDir()
	env := []string{"HOME=" + dir, "PGHOST=" + host, "PGPORT=" + port, "AWS_EC2_METADATA_DISABLED=true", "AWS_ENDPOINT_URL=http://" + host + ":" + port}
	spell := strings.NewReplacer("HOST", host, "PORT", port).Replace
	check := func(args ...string) {
		t.Helper()
		p, err := startProcess(t.Context(), dir, env, append(args, "--json", "-v")...)
		must(t, err)
		_, err = p.wait()
		must(t, err)
		if out := p.String(); strings.Contains(out, "s3c") || strings.Contains(out, "r3t") || strings.Contains(out, "goroutine") {
			t.Errorf("instep %q printed:\n%s", args, out)
		}
	}
	const good = "postgres://u@HOST:PORT/db"
	pipeline := func(source, url, more string) string {
		text := "name: p\nsource: " + source + "\ncopies:\n  c:\n    url: " + url + "\n" + more
		must(t, os.WriteFile(filepath.Join(dir, "p.yaml"), []byte(spell(text)), 0o600))
		return "p.yaml"
	}
	for n, address := range []string{
		"host=HOST port=PORT user=u password=s3cr3t dbname=db", "password='s3c r3t' port=none", "password=s3c r3t host=HOST", "password='s3cr3t",
		"Host=HOST;Username=u;Password=s3cr3t", "host=HOST;password=s3cr3t", "dbname=db,password=s3cr3t", "password=s3c`: r3t sslmode=no",
		"postgres://u:s3cr3t@HOST:PORT/db", "postgres://u:s3c/r3t@HOST:PORT/db", "postgres://u:1?s3cr3t@HOST:PORT/db?a=b", `postgres://u:s3c"r3t@HOST:PORT/db`,
		"postgres://u@HOST:PORT/db?password=s3cr3t&sslmode=no", "postgres:/u:s3cr3t@HOST:PORT/db", "jdbc:postgresql://HOST:PORT/db?user=u&password=s3cr3t",
		"mysql://u:s3c r3t@HOST:PORT/db", "mysql://u:s3c,r3t@HOST:PORT/db?timeout=no", "mysql://HOST:PORT/db?user=u&password=s3cr3t", "u:s3cr3t@(HOST:PORT)/db", "u:s3cr3t@HOST:PORT",
		"clickhouse://u:s3c#r3t@HOST:PORT", "clickhouse://u:s3cr3t@HOST:PORT/db?secure=maybe", "clickhouse://HOST:PORT/db?password=s3cr3t%zz",
		"s3://key:s3cr3t@bucket", "s3://key:s3c/r3t@bucket", "redis://:s3cr3t@HOST:PORT",
	} {
		a := spell(address)
		check("status", a)
		check("check", pipeline(address, good, ""))
		misplaced := [][]string{
			{a}, {"run", a}, {"help", a}, {"plan", spell(good), a}, {"status", "name", "-c", a}, {"apply", spell(good), "-e", "SELECT 1", "--threads", a},
			{"apply", spell(good), "-e", "SELECT 1", "--replica=" + a}, {"apply", spell(good), "-e", "SELECT 1", "--max-load", a},
			{"backup", "list", a}, {"backup", "list", "store", a}, {"backup", "create", a, "store", "b"}, {"lake", "tables", a}, {"lake", "tables", "lake", "--catalog", a},
			{"run", pipeline(good, good, ""), "--copy", a}, {"run", "p.yaml", "--listen", a},
		}
		for i, args := range misplaced {
			if everything || testseed.Turn(i+n, 8) == 0 {
				check(args...)
			}
		}
		check("check", pipeline(good, address, ""))
		check("check", pipeline(good, "file://lake", "    catalog: "+address))
	}
	check("backup", "list", "s3://bucket?s3cr3t")
	check("status", "name", "-ps3cr3t")
	for _, text := range []string{
		"name: {pass: s3c,r3t, host: 'HOST:PORT'}", "name:\n  pass:s3cr3t: x", "name: mysql://u:s3cr3t@HOST/db", "u:s3cr3t@(HOST)/db: x", "!!int s3cr3t: x",
		"? [s3cr3t]\n: x", "name:\n  pass: *s3cr3t", "name:\n  pass: !!int s3cr3t", "password=s3cr3t", "u:s3cr3t@h: 1\nu:s3cr3t@h: 2",
	} {
		must(t, os.WriteFile(filepath.Join(dir, "c.yaml"), []byte(spell(text)), 0o600))
		check("status", "name", "-c", "c.yaml")
		check("check", "c.yaml")
	}
}

func TestKeywordTarget(t *testing.T) {
	t.Parallel()
	r := routeWithTable(t, itinerary{from: "postgres18"})
	host, port, _ := net.SplitHostPort(r.postgres.Addr)
	p, err := r.start("", "apply", "host="+host+" port="+port+" user=postgres password='a b' dbname="+r.name, "-e", "ALTER TABLE t ADD added int")
	must(t, err)
	must(t, p.succeeds())
	must(t, r.exec("SELECT added FROM t"))
}

func TestNamesCannotSteerTheTerminal(t *testing.T) {
	t.Parallel()
	r, dir := routeWithTable(t, itinerary{from: "postgres18", to: []string{"clickhouse", "lake"}}), t.TempDir()
	const name, spelt = "a\x1b[2J\u009b\u202e\rz", `a\u001b[2J\u009b\u202e\u000dz`
	table := `"` + name + `"`
	must(t, r.exec("CREATE TABLE "+table+" (id int PRIMARY KEY, "+table+" text); INSERT INTO "+table+" VALUES (1, '"+name+"')"))
	must(t, r.writePipelineFile(dir, pipelineFile{name: "p"}))
	lake := filepath.Join(r.sinks[1].(*lakeCopies).dir, r.name+"_p_lake")
	run := func(args ...string) string {
		p, err := r.start(dir, args...)
		must(t, err)
		_, err = p.wait()
		must(t, err)
		return p.String()
	}
	var all string
	for _, args := range [][]string{
		{"run", "p.yaml", "--until-caught-up", "-v"}, {"status", "p.yaml"}, {"status", "p.yaml", "--json"}, {"verify", "p.yaml"}, {"lake", "tables", lake},
		{"plan", "p.yaml", "-e", "ALTER TABLE " + table + " ALTER id TYPE bigint"}, {"apply", "p.yaml", "-e", "ALTER TABLE " + table + " ALTER " + table + " TYPE int USING " + table + "::int"},
	} {
		out := run(args...)
		if strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) }) {
			t.Errorf("instep %q printed %q", args, out)
		}
		all += out
	}
	if !strings.Contains(all, "public."+spelt) {
		t.Errorf("the name is not spelt out:\n%s", all)
	}
	if out := run("lake", "scan", lake, "public."+name, "--format", "csv"); !strings.Contains(out, "1,\""+name+"\"") {
		t.Errorf("rows for a program have been changed: %q", out)
	}
}
