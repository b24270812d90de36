package spec

import (
	"crypto/rand"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// Rebuild is all that the journal holds of one table's rebuild. Whatever can be seen in the catalog is
// read from there instead, since DDL and the journal cannot commit together.
type Rebuild struct {
	Change            // embedded, since the journal stores its fields beside the others
	Settings Settings `json:"settings"`
	Token    string   `json:"token"` // makes the names of this rebuild's objects unique
	// Started is the moment that a new DEFAULT CURRENT_TIMESTAMP column takes, in Unix microseconds.
	Started int64 `json:"started"`

	Shadow syntax.Name `json:"shadow"`
	// Private, if set, is the schema that holds the shadow until the swap. Only formats 1 and 2 have it.
	Private string      `json:"private,omitempty"`
	Old     syntax.Name `json:"old"`
	KeepOld bool        `json:"keep_old,omitempty"`

	// Renamed are the checks that get temporary names, or in the second rebuild get their own back.
	Renamed []RenamedCheck `json:"renamed,omitempty"`
	// Second is set for that second rebuild. The statement itself has taken effect by then.
	Second bool `json:"second,omitempty"`

	// KeyLog, if set, is the table to which triggers write the changed keys. Otherwise the binary log is read.
	KeyLog syntax.Name `json:"log,omitzero"`
	// TriggerSchemas are the schemas, beside the table's, that may have such triggers.
	TriggerSchemas []string `json:"hooked,omitempty"`

	Built         bool `json:"built,omitempty"`   // the empty shadow was complete
	SwapAttempted bool `json:"armed,omitempty"`   // so stand-ins may exist
	Swapped       bool `json:"swapped,omitempty"` // recorded before Old, the other proof, is dropped
}

// NewRebuild names the objects of a rebuild. A suffix, if there is one, gives the shadow its name.
func NewRebuild(change Change, settings Settings, byTriggers bool, suffix string) *Rebuild {
	r := &Rebuild{Change: change, Settings: settings}
	r.nameTables(byTriggers)
	if suffix != "" {
		r.Shadow.Name = r.Before.Name.Name + suffix
	}
	r.Renamed = r.temporaryCheckNames()
	return r
}

func (r *Rebuild) nameTables(keyLog bool) {
	table := r.Before.Name
	r.Token = NewToken()
	stem := shortened(table.Name, 30) // for the constraint names that the server derives from it
	r.Old = table.Sibling(stem + "_instep_old_" + r.Token)
	r.Shadow = table.Sibling(stem + "_instep_new_" + r.Token)
	if keyLog {
		r.KeyLog = table.Sibling(stem + "_instep_new_" + r.Token + "_keys")
	}
}

func shortened(name string, characters int) string {
	return string([]rune(name)[:min(utf8.RuneCountInString(name), characters)])
}

// TokenLength is the length of a token, in hex digits.
const TokenLength = 8

// NewToken returns random text that makes names unique.
func NewToken() string {
	b := make([]byte, TokenLength/2)
	_, _ = rand.Read(b) // never fails
	return hex.EncodeToString(b)
}

// ByTriggers reports whether triggers capture the changes, and not the binary log.
func (r *Rebuild) ByTriggers() bool { return r.KeyLog != syntax.Name{} }

// ValidatedKeys returns the new foreign keys that the server would check against the rows.
func (r *Rebuild) ValidatedKeys() []mysql.ForeignKey {
	return slices.DeleteFunc(slices.Clone(r.After.Parents), func(fk mysql.ForeignKey) bool {
		return !r.Settings.ForeignKeyChecks || !slices.Contains(r.NewKeys, fk.Name)
	})
}

// ObjectKind is the letter by which the name of a temporary trigger or constraint says what it is for.
type ObjectKind byte

// The kinds. A stand-in does the work of one of the user's objects while that object's name is taken.
const (
	TriggerStandIn ObjectKind = 't'
	KeyStandIn     ObjectKind = 'k'
	LenientKey     ObjectKind = 'l' // a foreign key of the old table that refuses nothing
	CaptureTrigger ObjectKind = 'c'
	BridgeTrigger  ObjectKind = 'b'
	TemporaryCheck ObjectKind = 'n'
)

// ObjectName names the i-th temporary object of a kind.
func (r *Rebuild) ObjectName(kind ObjectKind, i int) string {
	return r.ObjectPrefix() + string(kind) + strconv.Itoa(i)
}

// ObjectPrefix begins every ObjectName, and no name of the user's or of another rebuild's.
func (r *Rebuild) ObjectPrefix() string { return "instep_" + r.Token + "_" }

// RenamedWith gives the name that a constraint has after its table is renamed. The server renames
// those that begin with the table's name and the infix.
func RenamedWith(constraint, infix string, from, to syntax.Name) string {
	if rest, ok := strings.CutPrefix(constraint, from.Name+infix); ok {
		return to.Name + infix + rest
	}
	return constraint
}
