package alter

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"

	"instep/internal/migrate"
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

// fields are the values of one run's rows, by field.
type fields map[string]string

type storedRun struct {
	Format        int            `json:"format"`
	Schema        string         `json:"schema"`
	Status        migrate.Status `json:"status"`
	migrate.About                // embedded, since its keys are stored beside these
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

func forgotten() fields {
	return fields{runField: "", positionField: "", inFlightField: "", progressField: "", holdField: "", pausedField: "", abortedField: ""}
}

func (f fields) run(id string) (*migrate.Run, error) {
	var stored storedRun
	var position storedPosition
	var progress migrate.Progress
	runErr := json.Unmarshal([]byte(f[runField]), &stored)
	positionErr := json.Unmarshal([]byte(f[positionField]), &position)
	progressErr := json.Unmarshal([]byte(f[progressField]), &progress)
	if stored.Format > journalFormat {
		return nil, fmt.Errorf("%s has a run of format %d, and this instep knows up to %d; use a newer instep",
			journalTable, stored.Format, journalFormat)
	}
	if err := cmp.Or(runErr, positionErr, progressErr); err != nil {
		return nil, fmt.Errorf("run %s in %s is damaged: %w", id, journalTable, err)
	}
	run := stored.Run(id, stored.Schema, stored.Status)
	run.Position = migrate.Position{Done: position.Done, Digest: position.Digest, Changed: position.Changed}
	run.Controls = f.controls()
	run.Progress = progress
	if f[inFlightField] != "" {
		run.Position.InFlight = []byte(f[inFlightField])
	}
	return run, nil
}
