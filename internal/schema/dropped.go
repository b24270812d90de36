package schema

import (
	"crypto/rand"
	"strings"
	"time"
)

// DroppedSchema is the schema in the names of the tables that a copy keeps after the source has dropped them.
const DroppedSchema = "instep_dropped"

// Dropped says what a dropped table was called, and when it was dropped.
type Dropped struct {
	Name Name      `json:"name"`
	At   time.Time `json:"at"`
}

// NewName makes a name for the table that is unique, and within the 63 bytes that Postgres allows.
func (d Dropped) NewName() Name {
	const longest = 63
	suffix := "_" + DroppedSchema + d.At.UTC().Format("_20060102_") + strings.ToLower(rand.Text()[:6])
	stem := d.Name.Table[:min(len(d.Name.Table), longest-len(suffix))]
	return Name{Schema: DroppedSchema, Table: strings.ToValidUTF8(stem, "") + suffix}
}
