package alter

import (
	"cmp"
	"context"
	"encoding/json"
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

// The fields.
const (
	runField      = "run"
	positionField = "position"
	inFlightField = "in_flight"
	progressField = "progress"
	holdField     = "hold"
	pausedField   = "paused"
	abortedField  = "aborted"
)

type fields map[string]string

type storedRun struct {
	Format int            `json:"format"`
	Schema string         `json:"schema"`
	Status migrate.Status `json:"status"`
	migrate.About
}

type storedPosition struct {
	Done    int    `json:"done"`
	Digest  string `json:"digest"`
	Changed bool   `json:"changed"`
}

func encode[T storedRun | storedPosition | migrate.Progress | migrate.Hold | bool | inFlight](value T) string {
	text, _ := json.Marshal(value) // strings and numbers only
	return string(text)
}

func (d *Database) readFields(ctx context.Context, where string) (map[string]fields, error) {
	rows, err := d.db.Strings(ctx, "SELECT id, field, value FROM "+journalTable+" FINAL WHERE "+where)
	if code := clickhouse.Code(err); code == proto.ErrUnknownTable || code == proto.ErrUnknownDatabase {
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

func (f fields) controls() migrate.Controls {
	c := migrate.Controls{Paused: f[pausedField] == "true", Aborted: f[abortedField] == "true"}
	_ = json.Unmarshal([]byte(f[holdField]), &c.Hold) // without one it is not held
	return c
}

func controlFields(c migrate.Controls) fields {
	return fields{holdField: encode(c.Hold), pausedField: encode(c.Paused), abortedField: encode(c.Aborted)}
}

// without leaves out the fields that have not changed. There is no lock, so to write one of
// those again could take back a command that has come since it was read.
func (f fields) without(unchanged fields) fields {
	maps.DeleteFunc(f, func(field, value string) bool { return unchanged[field] == value })
	return f
}

// stored returns a run without asking whether it is alive, or nil.
func (d *Database) stored(ctx context.Context, id string) (*migrate.Run, error) {
	byID, err := d.readFields(ctx, "id = "+clickhouse.Literal(id))
	if err != nil || byID[id][runField] == "" {
		return nil, err
	}
	return byID[id].run(id)
}

func (f fields) run(id string) (*migrate.Run, error) {
	var stored storedRun
	var position storedPosition
	var progress migrate.Progress
	err := cmp.Or(json.Unmarshal([]byte(f[runField]), &stored), json.Unmarshal([]byte(f[positionField]), &position), json.Unmarshal([]byte(f[progressField]), &progress))
	if stored.Format > journalFormat {
		return nil, fmt.Errorf("%s has a run of format %d, and this instep knows up to %d; use a newer instep", journalTable, stored.Format, journalFormat)
	} else if err != nil {
		return nil, fmt.Errorf("run %s in %s is damaged: %w", id, journalTable, err)
	}
	run := stored.Run(id, stored.Schema, stored.Status)
	run.Position = migrate.Position{Done: position.Done, Digest: position.Digest, Changed: position.Changed}
	run.Controls = f.controls()
	run.Progress = progress
	if f[inFlightField] != "" {
		run.InFlight = []byte(f[inFlightField])
	}
	return run, nil
}

func (d *Database) runs(ctx context.Context, where string) (runs []*migrate.Run, err error) {
	// The claims come first, so that a run which finishes meanwhile is not taken for an interrupted one.
	claims, err := d.claims(ctx)
	if err != nil {
		return nil, err
	}
	byID, err := d.readFields(ctx, where)
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		if byID[id][runField] == "" {
			continue
		}
		run, err := byID[id].run(id)
		if err != nil {
			return nil, err
		}
		run.Alive, runs = slices.ContainsFunc(claims, func(c claim) bool { return c.Run == id }), append(runs, run)
	}
	return runs, err
}

// Run implements migrate.Journal.
func (d *Database) Run(ctx context.Context, id string) (*migrate.Run, error) {
	runs, err := d.runs(ctx, "id = "+clickhouse.Literal(id))
	if err != nil || len(runs) == 0 {
		return nil, err
	}
	return runs[0], nil
}

// Unfinished implements migrate.Journal.
func (d *Database) Unfinished(ctx context.Context) ([]*migrate.Run, error) {
	return d.runs(ctx, "id IN (SELECT id FROM "+journalTable+" FINAL WHERE field = 'run' AND value != '' AND JSONExtractString(value, 'status') != 'finished')")
}

// write stores fields of some runs. Its query has the id, if one is given.
func (d *Database) write(ctx context.Context, queryID string, byID map[string]fields) error {
	if d.claim != nil && d.claim.Err() != nil {
		return context.Cause(d.claim)
	}
	var rows []string
	for id, f := range byID {
		for field, value := range f {
			rows = append(rows, "("+clickhouse.Literal(id)+", "+clickhouse.Literal(field)+", "+clickhouse.Literal(value)+")")
		}
	}
	return d.db.Do(ctx, ch.Query{QueryID: queryID, Body: "INSERT INTO " + journalTable + " SELECT r.1, r.2, r.3, (SELECT max(version) + 1 FROM " + journalTable + ") " +
		"FROM system.one ARRAY JOIN [" + strings.Join(rows, ", ") + "] AS r"})
}

func forgotten() fields {
	return fields{runField: "", positionField: "", inFlightField: "", progressField: "", holdField: "", pausedField: "", abortedField: ""}
}

// Store implements migrate.Journal.
func (d *Database) Store(ctx context.Context, run *migrate.Run) error {
	earlier, err := d.stored(ctx, cmp.Or(run.Replaces, run.ID))
	if err != nil {
		return err
	}
	byID := map[string]fields{}
	if run.Replaces != "" {
		byID[run.Replaces] = forgotten()
	}
	byID[run.ID] = fields{
		runField:      encode(storedRun{journalFormat, run.Schema, run.Status, run.About()}),
		positionField: encode(storedPosition{run.Done, run.Digest, run.Changed}), inFlightField: string(run.InFlight), progressField: encode(run.Progress),
	}
	controls := controlFields(run.ControlsOver(earlier))
	if run.Status == migrate.Running && earlier != nil && earlier.ID == run.ID {
		controls = controls.without(controlFields(earlier.Controls))
	}
	maps.Copy(byID[run.ID], controls)
	err = d.write(ctx, "", byID)
	if code := clickhouse.Code(err); code != proto.ErrUnknownTable && code != proto.ErrUnknownDatabase {
		return err
	}
	for _, sql := range []string{
		"CREATE DATABASE IF NOT EXISTS " + journalDatabase,
		"CREATE TABLE IF NOT EXISTS " + journalTable + " (id String, field String, value String, version UInt64) ENGINE = ReplacingMergeTree(version) ORDER BY (id, field) " +
			"SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, old_parts_lifetime = 60 COMMENT 'The scripts that instep apply has run'",
	} {
		if err := d.db.Exec(ctx, sql); err != nil {
			return fmt.Errorf("cannot make the journal, %s: %w", journalTable, err)
		}
	}
	return d.write(ctx, "", byID)
}

// Forget implements migrate.Journal.
func (d *Database) Forget(ctx context.Context, id string) error {
	return d.write(ctx, "", map[string]fields{id: forgotten()})
}

// SaveInFlight implements migrate.Journal.
func (d *Database) SaveInFlight(ctx context.Context, id string, state []byte) error {
	return d.write(ctx, "", map[string]fields{id: {inFlightField: string(state)}})
}

// SaveProgress implements migrate.Journal.
func (d *Database) SaveProgress(ctx context.Context, id string, p migrate.Progress) error {
	return d.write(ctx, "", map[string]fields{id: {progressField: encode(p)}})
}

// Controls implements migrate.Journal.
func (d *Database) Controls(ctx context.Context, id string) (migrate.Controls, error) {
	byID, err := d.readFields(ctx, "id = "+clickhouse.Literal(id))
	return byID[id].controls(), err
}

// Steer implements migrate.Journal.
func (d *Database) Steer(ctx context.Context, id string, command migrate.Command) error {
	run, err := d.stored(ctx, id)
	if err != nil || run == nil || run.Status != migrate.Running {
		return err
	}
	changed := controlFields(run.Controls.After(command)).without(controlFields(run.Controls))
	if len(changed) == 0 {
		return nil
	}
	return d.write(ctx, "", map[string]fields{id: changed})
}

// advance counts the statement in flight as done.
func (d *Database) advance(ctx context.Context, job *migrate.Job, digest string, changed, held bool) error {
	f := fields{positionField: encode(storedPosition{job.Run.Done + 1, digest, job.Run.Changed || changed}), inFlightField: ""}
	if hold := job.Controls().Hold; held && hold.AfterChange() != hold {
		f[holdField] = encode(hold.AfterChange())
	}
	return d.write(ctx, "", map[string]fields{job.Run.ID: f})
}
