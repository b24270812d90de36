package journal

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/spec"
)

// The formats number the journal's tables together with all the JSON that they hold. A journal
// stays at the oldest that can hold what it has been given, so that an older instep can still read it.
const (
	firstFormat = 1
	// groupFormat adds rebuilds that capture by triggers, have several tables, or are on MariaDB.
	groupFormat = 2
	// latestFormat adds the second rebuild for the names of checks, key logs of several tables, DML in chunks, and ALTERs that run in place as one.
	latestFormat = 3
)

// createSQL makes the journal. What changes every second has a table of its own, because the binary
// log repeats a whole row for each update.
//
//go:embed create.sql
var createSQL string

// open reports whether the server has a journal, and refuses one that a newer instep wrote.
func (j *Journal) open(ctx context.Context) (bool, error) {
	if j.exists {
		return true, nil
	}
	row, err := mysql.QueryRow(ctx, j.db, "SELECT MAX(version) FROM instep.apply_format")
	switch {
	case mysql.Is(err, mysql.ErMissing...):
		return false, nil
	case mysql.Is(err, mysql.ErDenied...):
		return false, fmt.Errorf("cannot read instep's journal: %w\n  instep check --sql prints the GRANT that is missing", err)
	case err != nil:
		return false, err
	case row.Int(0) > latestFormat:
		return false, fmt.Errorf("the journal in database instep has format %d, and this instep reads up to format %d\n"+
			"  use a newer instep", row.Int(0), latestFormat)
	}
	j.exists = !row.IsNull(0)
	return j.exists, nil
}

func (j *Journal) create(ctx context.Context) error {
	exists, err := j.open(ctx)
	if exists || err != nil {
		return err
	}
	conn, err := j.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := mysql.Run(ctx, conn, createSQL); err != nil {
		return fmt.Errorf("cannot create instep's journal: %w\n  instep check says what is missing", err)
	}
	j.exists = true
	return nil
}

// RaiseFormatFor raises the journal's format to one that can hold the rebuilds.
func (j *Journal) RaiseFormatFor(ctx context.Context, group spec.Group) error {
	format := formatOf(group)
	if format == firstFormat {
		return nil
	}
	return j.raiseFormat(ctx, format)
}

// AdmitSplitKeyLog raises the format for a key log of several tables. An older instep would drop only the first.
func (j *Journal) AdmitSplitKeyLog(ctx context.Context) error {
	return j.raiseFormat(ctx, latestFormat)
}

// AdmitBatch raises the format for a statement in chunks, whose state an older instep would take for damage.
func (j *Journal) AdmitBatch(ctx context.Context) error {
	return j.raiseFormat(ctx, latestFormat)
}

// AdmitJoined raises the format for ALTERs that the server runs as one. An older instep would repeat all but the first.
func (j *Journal) AdmitJoined(ctx context.Context) error {
	return j.raiseFormat(ctx, latestFormat)
}

func formatOf(group spec.Group) int {
	switch {
	case slices.ContainsFunc(group, func(r *spec.Rebuild) bool { return len(r.Renamed) > 0 }):
		return latestFormat
	case len(group) > 1 || group[0].ByTriggers() || group[0].Settings.MariaDB:
		return groupFormat
	}
	return firstFormat
}

func (j *Journal) raiseFormat(ctx context.Context, format int) error {
	return j.Write(ctx, fmt.Sprintf("INSERT IGNORE INTO instep.apply_format VALUES (%d)", format))
}

// about is the part of a run that no SQL statement needs to look into.
type about struct {
	Schema        string `json:"schema"`
	migrate.About        // embedded, since its fields are stored beside the schema
}

// stored lists the types that the journal holds as JSON.
type stored interface {
	about | migrate.Progress | rebuild.Checkpoint | InFlight | map[string]string
}

func encode[T stored](value T) []byte {
	b, err := json.Marshal(value)
	if err != nil {
		panic(err) // these types hold nothing that JSON cannot
	}
	return b
}
