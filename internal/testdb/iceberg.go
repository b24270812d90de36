package testdb

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"strings"
	"sync"
)

// Iceberg is what follows FROM for ClickHouse to read a table by its metadata file. Bucket is needed
// only for one on S3.
func Iceberg(location string, bucket *S3) string {
	literal := func(text string) string { return "'" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(text) + "'" }
	folder, name, _ := strings.Cut(location, "/metadata/")
	settings := ", SETTINGS iceberg_metadata_file_path = " + literal(path.Join("metadata", name)) + ")"
	if local, ok := strings.CutPrefix(folder, "file://"); ok {
		return "icebergLocal(" + literal(local+"/") + settings
	}
	return "icebergS3(" + literal(bucket.Endpoint+strings.TrimPrefix(folder, "s3:/")+"/") + ", " + literal(S3AccessKey) + ", " + literal(S3SecretKey) + settings
}

// NewFolder makes a folder whose files the server may read. It is removed with the server.
func (c *ClickHouse) NewFolder() (string, error) { return os.MkdirTemp(c.dir, "files-") }

//go:embed read_iceberg.py
var pyIcebergReader string

// Python returns a command that runs a script with PyIceberg and PyArrow at hand.
func Python(ctx context.Context, script string) (*exec.Cmd, error) {
	python, err := findTool("PyIceberg", "pyiceberg", cached("pyiceberg", "bin", "python"))
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, python, "-I", "-c", script)
	cmd.Env = []string{"AWS_EC2_METADATA_DISABLED=true", "HOME=" + os.DevNull, "TZ=UTC"}
	return cmd, nil
}

// PyIceberg is a Python process that reads tables, since starting one takes seconds. It is safe for
// concurrent use.
type PyIceberg struct {
	mu       sync.Mutex
	cmd      *exec.Cmd
	requests io.WriteCloser
	answers  *json.Decoder
}

// StartPyIceberg starts one.
func StartPyIceberg(ctx context.Context) (p *PyIceberg, err error) {
	p = &PyIceberg{}
	p.cmd, err = Python(ctx, pyIcebergReader)
	if err != nil {
		return nil, err
	}
	p.requests, err = p.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	answers, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.answers, p.cmd.Stderr = json.NewDecoder(answers), os.Stderr
	return p, p.cmd.Start()
}

// Close ends the process.
func (p *PyIceberg) Close() {
	_ = p.cmd.Process.Kill() // it may have ended
	_ = p.cmd.Wait()         // it ends by the signal
}

// IcebergScan says what to read.
type IcebergScan struct {
	Location string `json:"location"`
	Snapshot int64  `json:"snapshot,omitempty"`
	Filter   string `json:"filter,omitempty"`
}

// IcebergRows is what PyIceberg has read.
type IcebergRows struct {
	Columns    []string
	Properties map[string]string
	Version    int
	// Rows has JSON values: null, arrays, and strings. Booleans, dates and times are whole numbers of
	// their unit, a float is its 64 bits as a number, and binary and uuid are hex.
	Rows [][]json.RawMessage
}

// Read reads a table in a folder.
func (p *PyIceberg) Read(scan IcebergScan) (IcebergRows, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var answer struct {
		IcebergRows
		Error string
	}
	err := json.NewEncoder(p.requests).Encode(scan)
	if err == nil {
		err = p.answers.Decode(&answer)
	}
	if err == nil && answer.Error != "" {
		err = fmt.Errorf("PyIceberg: %s", answer.Error)
	}
	return answer.IcebergRows, err
}
