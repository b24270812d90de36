package migrate

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"instep/internal/config"
)

// HistoryFormat numbers the meaning of a Record.
const HistoryFormat = 1

// FolderDatabase is a Database that can apply a folder of migrations.
type FolderDatabase interface {
	Database
	History() History
	// SessionReset returns statements that take back a file's settings.
	SessionReset(ctx context.Context) (string, error)
}

// History remembers the files of a folder. It lies in the database that they change, so that it is
// dumped, restored and dropped together with their work.
type History interface {
	// Records returns every record, and never creates the history.
	Records(ctx context.Context) ([]Record, error)
	// Remember stores records in one commit. It replaces only a Begun one that has the same Salt.
	Remember(ctx context.Context, records ...Record) error
	// OtherToolsTable names the table in which another tool keeps its history, if the database has one.
	OtherToolsTable(ctx context.Context) (string, error)
}

// OtherToolsTables are where Flyway, golang-migrate, dbmate, goose, tern, sql-migrate and Play keep their histories.
var OtherToolsTables = []string{"flyway_schema_history", "schema_version", "schema_migrations", "goose_db_version", "gorp_migrations", "play_evolutions"}

// State says how far a file has come.
type State string

// The states.
const (
	Begun     State = "begun" // the journal says how far
	Applied   State = "applied"
	Baselined State = "baseline" // taken as applied, on the user's word
)

// Record is one file in a History.
type Record struct {
	Format   int     `json:"format"`
	Version  Version `json:"version"`
	Name     string  `json:"name"`
	Checksum string  `json:"checksum"`
	State    State   `json:"state"`
	// Salt is random, so that the file's run is told from any other of the same statements: those of
	// another file, or of this one before its database was made anew.
	Salt string `json:"salt"`
	Run  string `json:"run"`
}

// Migration is one file of a folder.
type Migration struct {
	Source  Source
	Version Version
	// File is its path within the folder.
	File string
}

// checksum is the same wherever the file has been checked out.
func (m Migration) checksum() string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.TrimSpace(config.Normalize(m.Source.Text)))))
}

// Folder is the migrations that a database should have.
type Folder struct {
	Migrations []Migration // in order
	// Baseline is the last version that is to be recorded without being run, or "".
	Baseline Version
}

// pending is a file that is not yet recorded as done, with the record that it is to get.
type pending struct {
	migration Migration
	Record    Record
}

// begun reports whether the file has been tried before. The journal may then hold a run of it under
// another id than its record's, since the record of a fixed file is stored first.
func (p *pending) begun() bool { return p.Record.Salt != "" }

// folderStatus is how far a database has come through a folder.
type folderStatus struct {
	// unrecorded are records of files that are done, which the history does not have yet.
	unrecorded []Record
	pending    []pending
	notes      []string
}

func forFolders(db Database) (FolderDatabase, error) {
	if capable, ok := db.(FolderDatabase); ok {
		return capable, nil
	}
	return nil, errors.New("folders of migrations are for MySQL, MariaDB and Postgres\n  name the files, in the order in which they should run")
}

// status compares the folder with the history, and changes nothing.
func (f Folder) status(ctx context.Context, db FolderDatabase) (*folderStatus, error) {
	records, err := db.History().Records(ctx)
	if err != nil {
		return nil, err
	}
	if len(records) == 0 && f.Baseline == "" {
		if table, err := db.History().OtherToolsTable(ctx); err != nil {
			return nil, err
		} else if table != "" {
			return nil, fmt.Errorf("another tool has migrated this database, as its table %s shows, and instep would run every file again\n"+
				"  pass --baseline with the last version that has run, or --baseline 0 if none has", table)
		}
	}
	s := &folderStatus{}
	stored, runs := map[Version]Record{}, map[Version]*Run{}
	var latest Version
	for _, r := range records {
		if r.Format > HistoryFormat {
			return nil, fmt.Errorf("the history of migrations has format %d, and this instep reads up to format %d\n  use a newer instep", r.Format, HistoryFormat)
		}
		if r.State == Begun {
			runs[r.Version], err = db.Journal().Run(ctx, r.Run)
			if err != nil {
				return nil, err
			} else if run := runs[r.Version]; run != nil && run.Status == Finished {
				r.State = Applied
				s.unrecorded = append(s.unrecorded, r)
			}
		}
		stored[r.Version] = r
		if r.State != Begun && r.Version.Compare(latest) > 0 {
			latest = r.Version
		}
	}
	var taken []string
	for _, m := range f.Migrations {
		r, known := stored[m.Version]
		delete(stored, m.Version)
		if known && r.State != Begun {
			if r.Checksum != m.checksum() {
				return nil, edited(m, r)
			}
			continue
		}
		r = Record{Format: HistoryFormat, Version: m.Version, Name: m.File, Checksum: m.checksum(), State: Begun, Salt: r.Salt}
		if f.Baseline != "" && m.Version.Compare(f.Baseline) <= 0 {
			r.State = Baselined
			s.unrecorded = append(s.unrecorded, r)
			taken = append(taken, m.File)
			continue
		}
		up, _, err := upParts(ctx, db, []Source{m.Source})
		if err != nil {
			return nil, err
		}
		m.Source = up[0]
		if err := checkUnedited(ctx, db, pending{m, r}, runs[m.Version]); err != nil {
			return nil, err
		}
		s.pending = append(s.pending, pending{m, r})
		if m.Version.Compare(latest) < 0 {
			s.notes = append(s.notes, fmt.Sprintf("%s runs out of order, after version %s", m.File, latest))
		}
	}
	if len(taken) > 0 {
		s.notes = append(s.notes, "--baseline takes as applied, without running: "+Abridge(strings.Join(taken, ", ")))
	}
	return s, s.noteMissing(stored, runs)
}

// checkUnedited refuses a file that no longer begins with the statements that its run has carried out.
// It would start from the first again.
func checkUnedited(ctx context.Context, db Database, p pending, run *Run) error {
	if run == nil || !run.Position.Changed {
		return nil
	}
	p.migration.Source.Salt = p.Record.Salt
	script, err := db.Load(ctx, []Source{p.migration.Source})
	if errors.Is(err, ErrEmpty) || err == nil && run.leadsInto(script.Statements()) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("%s has been edited in the part that has run, up to its statement %d\n"+
		"  restore that part, or undo its work and run instep abort to start the file afresh", p.migration.Source.Name, run.Position.Done)
}

func edited(m Migration, r Record) error {
	if r.Name != m.File {
		return fmt.Errorf("%s has version %s, which was applied from %s, with other contents\n  give the new file a version of its own", m.Source.Name, m.Version, r.Name)
	}
	return fmt.Errorf("%s has been edited since it was applied: its checksum differs\n  restore the file, and put the change in a new one", m.Source.Name)
}

// noteMissing looks at the records that have no file. That is usual when an older release starts,
// but a file that has only been given another number would run twice.
func (s *folderStatus) noteMissing(records map[Version]Record, runs map[Version]*Run) error {
	var names []string
	for _, r := range records {
		part := ""
		if r.State == Begun {
			if run := runs[r.Version]; run == nil || !run.Position.Changed {
				continue
			}
			part = " in part"
		}
		if i := slices.IndexFunc(s.pending, func(p pending) bool {
			return p.Record.Checksum == r.Checksum && strings.TrimSpace(p.migration.Source.Text) != ""
		}); i >= 0 {
			return fmt.Errorf("%s was applied%s as %s, and would run again under its new version\n  give it its old name", s.pending[i].migration.Source.Name, part, r.Name)
		}
		names = append(names, r.Name+part)
	}
	slices.Sort(names)
	if len(names) > 0 {
		s.notes = append(s.notes, "applied, but not in the folder: "+Abridge(strings.Join(names, ", ")))
	}
	return nil
}
