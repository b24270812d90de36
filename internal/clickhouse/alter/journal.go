package alter

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/migrate"
)

// The journal has a row for each field of a run, so that its holder and those who steer it write
// different rows. One INSERT is atomic. An empty value is none.
const (
	journalDatabase = "instep"
	journalTable    = journalDatabase + ".apply_journal"
	journalFormat   = 1
)

// journal implements migrate.Journal.
type journal struct {
	db      *clickhouse.DB
	claimer *claimer
}

func (j *journal) readFields(ctx context.Context, where string) (map[string]fields, error) {
	rows, err := j.db.Strings(ctx, "SELECT id, field, value FROM "+journalTable+" FINAL WHERE "+where)
	if isMissing(err) {
		return nil, nil
	}
	byID := map[string]fields{}
	for _, row := range rows {
		if byID[row[0]] == nil {
			byID[row[0]] = fields{}
		}
		byID[row[0]][row[1]] = row[2]
	}
	return byID, err
}

// stored returns a run without asking whether it is alive, or nil.
func (j *journal) stored(ctx context.Context, id string) (*migrate.Run, error) {
	byID, err := j.readFields(ctx, "id = "+clickhouse.Literal(id))
	if err != nil || byID[id][runField] == "" {
		return nil, err
	}
	return byID[id].run(id)
}

func (j *journal) runs(ctx context.Context, where string) (runs []*migrate.Run, err error) {
	// The claims come first, so that a run which finishes meanwhile is not taken for an interrupted one.
	claims, err := j.claimer.list(ctx)
	if err != nil {
		return nil, err
	}
	byID, err := j.readFields(ctx, where)
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		if byID[id][runField] == "" {
			continue
		}
		run, err := byID[id].run(id)
		if err != nil {
			return nil, err
		}
		run.Alive = slices.ContainsFunc(claims, func(c claim) bool { return c.Run == id })
		runs = append(runs, run)
	}
	return runs, err
}

// Run implements migrate.Journal.
func (j *journal) Run(ctx context.Context, id string) (*migrate.Run, error) {
	runs, err := j.runs(ctx, "id = "+clickhouse.Literal(id))
	if err != nil || len(runs) == 0 {
		return nil, err
	}
	return runs[0], nil
}

// Unfinished implements migrate.Journal.
func (j *journal) Unfinished(ctx context.Context) ([]*migrate.Run, error) {
	return j.runs(ctx, "id IN (SELECT id FROM "+journalTable+" FINAL "+
		"WHERE field = 'run' AND value != '' AND JSONExtractString(value, 'status') != 'finished')")
}

// write stores fields of some runs. Its query has the id, if one is given. It fails once a claim is lost.
func (j *journal) write(ctx context.Context, queryID string, byID map[string]fields) error {
	if err := j.claimer.lost(); err != nil {
		return err
	}
	var rows []string
	for id, f := range byID {
		for field, value := range f {
			rows = append(rows, "("+clickhouse.Literal(id)+", "+clickhouse.Literal(field)+", "+clickhouse.Literal(value)+")")
		}
	}
	sql := "INSERT INTO " + journalTable + " SELECT r.1, r.2, r.3, (SELECT max(version) + 1 FROM " + journalTable + ") " +
		"FROM system.one ARRAY JOIN [" + strings.Join(rows, ", ") + "] AS r"
	return j.db.Do(ctx, ch.Query{QueryID: queryID, Body: sql})
}

// Store implements migrate.Journal. It makes the journal's table if that is missing.
func (j *journal) Store(ctx context.Context, run *migrate.Run) error {
	earlier, err := j.stored(ctx, cmp.Or(run.Replaces, run.ID))
	if err != nil {
		return err
	}
	byID := map[string]fields{}
	if run.Replaces != "" {
		byID[run.Replaces] = forgotten()
	}
	byID[run.ID] = fields{
		runField:      encode(storedRun{journalFormat, run.Schema, run.Status, run.About()}),
		positionField: encode(storedPosition{run.Position.Done, run.Position.Digest, run.Position.Changed}),
		inFlightField: string(run.Position.InFlight),
		progressField: encode(run.Progress),
	}
	controls := controlFields(run.ControlsOver(earlier))
	if run.Status == migrate.Running && earlier != nil && earlier.ID == run.ID {
		controls = controls.without(controlFields(earlier.Controls))
	}
	maps.Copy(byID[run.ID], controls)
	if err := j.write(ctx, "", byID); !isMissing(err) {
		return err
	}
	if err := j.install(ctx); err != nil {
		return fmt.Errorf("cannot make the journal, %s: %w", journalTable, err)
	}
	return j.write(ctx, "", byID)
}

func isMissing(err error) bool {
	code := clickhouse.Code(err)
	return code == proto.ErrUnknownTable || code == proto.ErrUnknownDatabase
}

func (j *journal) install(ctx context.Context) error {
	if err := j.db.Exec(ctx, "CREATE DATABASE IF NOT EXISTS "+journalDatabase); err != nil {
		return err
	}
	return j.db.Exec(ctx, "CREATE TABLE IF NOT EXISTS "+journalTable+" (id String, field String, value String, version UInt64) "+
		"ENGINE = ReplacingMergeTree(version) ORDER BY (id, field) "+
		"SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60 "+
		"COMMENT 'The scripts that instep apply has run'")
}

// Forget implements migrate.Journal.
func (j *journal) Forget(ctx context.Context, id string) error {
	return j.write(ctx, "", map[string]fields{id: forgotten()})
}

// SaveInFlight implements migrate.Journal.
func (j *journal) SaveInFlight(ctx context.Context, id string, state []byte) error {
	return j.write(ctx, "", map[string]fields{id: {inFlightField: string(state)}})
}

// SaveProgress implements migrate.Journal.
func (j *journal) SaveProgress(ctx context.Context, id string, p migrate.Progress) error {
	return j.write(ctx, "", map[string]fields{id: {progressField: encode(p)}})
}

// Controls implements migrate.Journal.
func (j *journal) Controls(ctx context.Context, id string) (migrate.Controls, error) {
	byID, err := j.readFields(ctx, "id = "+clickhouse.Literal(id))
	return byID[id].controls(), err
}

// Steer implements migrate.Journal.
func (j *journal) Steer(ctx context.Context, id string, command migrate.Command) error {
	run, err := j.stored(ctx, id)
	if err != nil || run == nil || run.Status != migrate.Running {
		return err
	}
	changed := controlFields(run.Controls.After(command)).without(controlFields(run.Controls))
	if len(changed) == 0 {
		return nil
	}
	return j.write(ctx, "", map[string]fields{id: changed})
}

// advance counts the statement in flight as done. Held says that it was one that a hold applies to.
func (j *journal) advance(ctx context.Context, job *migrate.Job, digest string, changed, held bool) error {
	f := fields{positionField: encode(storedPosition{job.Run.Position.Done + 1, digest, job.Run.Position.Changed || changed}), inFlightField: ""}
	if hold := job.Controls().Hold; held && hold.AfterChange() != hold {
		f[holdField] = encode(hold.AfterChange())
	}
	return j.write(ctx, "", map[string]fields{job.Run.ID: f})
}
