// Package host is a ClickHouse server as a backup needs it: a connection, its catalog, and its files on this machine.
package host

import (
	"context"
	"strings"

	"instep/internal/clickhouse"
)

// Server says how to reach a server and its files.
type Server struct {
	Address clickhouse.Address
	// DataPaths say where this host has the server's folders. Each is the default disk's folder, or
	// DISK=FOLDER, or the server's own path and then =FOLDER.
	DataPaths []string
	Trace     func(sql string)
}

// Host is a connected server whose files are at hand.
type Host struct {
	DB      *clickhouse.DB
	Files   *Files
	Version string
	// ID is the UUID of its data folder, if it has one.
	ID string
}

// Connect fails at once unless the server's files can be written from here.
func Connect(ctx context.Context, server Server) (*Host, error) {
	db, err := clickhouse.Open(ctx, server.Address, settings(), server.Trace)
	if err != nil {
		return nil, err
	}
	h := &Host{DB: db}
	if err := h.locate(ctx, server); err != nil {
		db.Close()
		return nil, err
	}
	return h, nil
}

// Close ends the connections.
func (h *Host) Close() { h.DB.Close() }

func (h *Host) locate(ctx context.Context, server Server) error {
	rows, err := h.DB.Strings(ctx, "SELECT name, path, toString(NOT is_remote AND NOT is_encrypted AND toString(type) ILIKE 'local'), "+
		"toString(version()), toString(serverUUID()) FROM system.disks")
	if err != nil {
		return err
	}
	h.Files = &Files{Disks: map[string]Disk{}, address: server.Address, mounts: map[string]string{}}
	for _, row := range rows {
		h.Files.Disks[row[0]] = Disk{Path: row[1], Plain: row[2] == "1"}
		h.Version = row[3]
		if strings.Trim(row[4], "0-") != "" {
			h.ID = row[4]
		}
	}
	for _, given := range server.DataPaths {
		if err := h.Files.mount(given); err != nil {
			return err
		}
	}
	return h.Files.checkAccess(h.ID)
}
