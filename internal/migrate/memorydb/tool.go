package memorydb

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"instep/internal/migrate/history"
	"instep/internal/schema"
)

// Tool is another migration tool, whose table exists and has an entry for each version.
// In place of SQL, its table is written with the version to enter.
type Tool struct{}

// Open implements history.Tool.
func (Tool) Open(_ context.Context, server history.ToolServer) (history.ToolTable, error) {
	return toolTable{server.(toolServer).conn}, nil
}

// ToolUp has the tool run those of the files that it has no entry for. Each must be one INSERT.
func (s *Server) ToolUp(files []history.Migration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range files {
		if _, entered := s.entries[m.Version]; !entered {
			s.executed = append(s.executed, m.Source.Text)
			s.enter(string(m.Version))
		}
	}
}

// ToolDown has the tool take out its highest entry.
func (s *Server) ToolDown() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.entries) > 0 {
		delete(s.entries, slices.MaxFunc(slices.Collect(maps.Keys(s.entries)), history.Version.Compare))
	}
}

// Entered returns the versions that have been entered in the tool's table, in order, each as often as it has been.
func (s *Server) Entered() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.entered)
}

// enter adds an entry to the tool's table. The server must be locked.
func (s *Server) enter(version string) {
	s.entered = append(s.entered, version)
	s.entries[history.Version(version)] = history.ToolEntry{Stamp: strconv.Itoa(len(s.entered))}
}

// toolServer has only what package history itself asks for.
type toolServer struct {
	history.ToolServer
	conn *conn
}

func (c *conn) ToolServer() history.ToolServer { return toolServer{conn: c} }

func (toolServer) ClosingSQL(r history.Record, recordSQL, _ string) (string, error) {
	record, err := json.Marshal(r)
	return recordSQL + " " + string(record), err
}

// close carries out what ClosingSQL has given, if anything. The server must be locked.
func (s *Server) close(closing string) error {
	version, text, found := strings.Cut(closing, " ")
	if !found {
		return nil
	}
	var record history.Record
	if err := json.Unmarshal([]byte(text), &record); err != nil {
		return err
	}
	s.enter(version)
	s.remember(record)
	return nil
}

// toolTable implements history.ToolTable.
type toolTable struct{ conn *conn }

func (t toolTable) Read(context.Context) (history.ToolHistory, error) {
	found := history.ToolHistory{State: history.TablePresent}
	err := t.conn.read(func() { found.Entries = maps.Clone(t.conn.server.entries) })
	return found, err
}

func (toolTable) RecordSQL(m history.Migration, _ time.Duration) string { return string(m.Version) }
func (toolTable) Tool() string                                          { return "the tool" }
func (toolTable) Name() schema.Name                                     { return schema.Name{Table: "versions"} }
func (toolTable) Lookalikes(context.Context) ([]schema.Name, error)     { return nil, nil }
func (toolTable) Lock() *history.ToolLock                               { return nil }
func (toolTable) Expand(m history.Migration) (history.Migration, error) { return m, nil }
func (toolTable) CreateSQL() string                                     { return "" }
func (toolTable) ProbeSQL() string                                      { return "" }
func (toolTable) RecordedSQL(history.Migration) string                  { return "" }
