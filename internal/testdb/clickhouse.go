package testdb

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const clickHouseVersion = "26.7"

// clickHouseFiles is what a new server's folder holds.
//
//go:embed clickhouse
var clickHouseFiles embed.FS

// A connection that is kept would fail the first query after a restart.
var clickHouseClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// ClickHouse is a running server: chDB's build, set up to behave as a stock one.
// Its users are default, without a password, guarded, with the password s3cret, and limited, with few grants.
// CREATE USER fails, since this build has nowhere to store one. Its storage policy tiered has the
// disks default and cold.
type ClickHouse struct {
	Addr     string // host:port of the native protocol
	HTTPAddr string // host:port

	library  string
	launcher string
	dir      string
	process  process
}

// StartClickHouse makes a new server. It needs the go command and this module's source.
func StartClickHouse(ctx context.Context) (c *ClickHouse, err error) {
	c = &ClickHouse{library: cached("clickhouse-"+clickHouseVersion, "libchdb.so")}
	if _, err := os.Stat(c.library); err != nil {
		return nil, errors.New("cannot find libchdb.so: run scripts/install-tools clickhouse")
	}
	c.dir, err = os.MkdirTemp("", "instep-clickhouse-")
	if err != nil {
		return nil, err
	}
	err = c.initialize(ctx)
	if err == nil {
		err = c.Start(ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *ClickHouse) initialize(ctx context.Context) error {
	files, err := fs.Sub(clickHouseFiles, "clickhouse")
	if err != nil {
		return err
	}
	if err := os.CopyFS(c.dir, files); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(c.dir, "data", "flags"), 0o700); err != nil {
		return err
	}
	c.launcher, err = build(ctx, "instep/internal/testdb/chserver", c.dir)
	if err != nil {
		return err
	}
	for err == nil && c.Addr == c.HTTPAddr {
		c.Addr, err = FreeAddress(ctx)
		if err == nil {
			c.HTTPAddr, err = FreeAddress(ctx)
		}
	}
	return err
}

// Start starts a server that has been killed, at the same addresses. Its query log starts empty.
func (c *ClickHouse) Start(ctx context.Context) error {
	if c.process.running != nil {
		return errors.New("clickhouse is already running")
	}
	data := filepath.Join(c.dir, "data")
	// This build forgets the system tables, and cannot make them again over their old files.
	if err := os.RemoveAll(filepath.Join(data, "data", "system")); err != nil {
		return err
	}
	log, err := openLog(c.dir)
	if err != nil {
		return err
	}
	defer log.Close()
	_, port, _ := net.SplitHostPort(c.Addr)
	_, httpPort, _ := net.SplitHostPort(c.HTTPAddr)
	cmd := exec.Command(c.launcher, c.library, "--config-file="+filepath.Join(c.dir, "config.xml"), "--path="+data, "--log-level=warning",
		"--listen_host=127.0.0.1", "--tcp_port="+port, "--http_port="+httpPort, "--queries-file", filepath.Join(c.dir, "start.sql"))
	cmd.Dir = c.dir
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.Env = []string{"TERM=xterm", "TZ=UTC", "HOME=" + c.dir, "COLD_DISK=" + filepath.Join(c.dir, "cold") + "/", "AWS_EC2_METADATA_DISABLED=true"}
	ready := func(ctx context.Context) error {
		_, err := c.Query(ctx, "SELECT 1") // HTTP is the last to listen
		return err
	}
	if err := c.process.start(ctx, cmd, os.Kill, ready); err != nil {
		return startFailure("clickhouse", c.dir, err)
	}
	return nil
}

// Kill ends the server with SIGKILL and keeps its files.
func (c *ClickHouse) Kill() { c.process.kill() }

// Close ends the server and removes its files.
func (c *ClickHouse) Close() {
	c.Kill()
	_ = os.RemoveAll(c.dir)
}

// Dir holds the server's disks: data and cold.
func (c *ClickHouse) Dir() string { return c.dir }

// URL is the default user's address for a database.
func (c *ClickHouse) URL(database string) string {
	return (&url.URL{Scheme: "clickhouse", User: url.User("default"), Host: c.Addr, Path: "/" + database}).String()
}

// Query runs one statement as the default user and returns its output, which is TabSeparated
// unless the statement names a format. An error holds the server's message.
func (c *ClickHouse) Query(ctx context.Context, sql string) (string, error) {
	// Unless it waits, the server has sent its status by the time a query fails late.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+c.HTTPAddr+"/?wait_end_of_query=1", strings.NewReader(sql))
	if err != nil {
		return "", err
	}
	response, err := clickHouseClient.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("clickhouse: %s", strings.TrimSpace(string(body)))
	}
	return string(body), err
}
