package metadata

import (
	"encoding/json"
	"strconv"
)

// Format numbers instep's properties and summaries, and the names of its files.
const Format = 1

// The table properties.
const (
	formatProperty = "instep.format"
	// FileProperty names the metadata file that instep wrote. Another engine's commit carries it on.
	FileProperty = "instep.metadata-file"
	// schemaProperty is followed by a version.
	schemaProperty = "instep.schema."
	// These say which copy feeds the table, with which generation, and from which table of its source.
	OwnerProperty       = "instep.owner"
	GenerationProperty  = "instep.generation"
	SourceTableProperty = "instep.source-table"
	// PositionProperty is the copy's place in its source's log. A snapshot's summary has it too.
	PositionProperty = "instep.position"
	// DroppedProperty is set on a table that its source has dropped.
	DroppedProperty = "instep.dropped"
	// SweptProperty is the time of the last sweep. OrphansProperty is set while one may find files to remove.
	SweptProperty   = "instep.swept-at"
	OrphansProperty = "instep.litter"
	// ExcludedProperty lists the fields of which no file may have a value, and PurgedProperty those of which none has.
	ExcludedProperty  = "instep.excluded-fields"
	PurgedProperty    = "instep.purged-fields"
	RetentionProperty = "history.expire.max-snapshot-age-ms"
)

// Number reads a property that is an integer. One that is not set is 0.
func (t *Table) Number(property string) int64 {
	n, _ := strconv.ParseInt(t.Properties[property], 10, 64)
	return n
}

// Fields reads a property that lists field ids. One that is not set lists none.
func (t *Table) Fields(property string) (fields []int) {
	_ = json.Unmarshal([]byte(t.Properties[property]), &fields)
	return fields
}
