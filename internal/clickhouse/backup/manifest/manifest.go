// Package manifest describes a backup: its databases, their tables and views, and those tables' parts and mutations.
//
// The types are stored as JSON, at the store's format. The fields that JSON leaves out are known only while a backup is made.
package manifest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/clickhouse/backup/piece"
	"instep/internal/clickhouse/syntax"
)

// Manifest describes a whole backup.
type Manifest struct {
	Created time.Time `json:"created"`
	Server  string    `json:"server_version"`
	// ServerID tells the shards of a cluster apart. It may be missing.
	ServerID string `json:"server_id,omitempty"`
	// SchemaOnly and Partitions say which rows it did not set out to hold.
	SchemaOnly bool       `json:"schema_only,omitempty"`
	Partitions []string   `json:"partitions,omitempty"`
	Databases  []Database `json:"databases"`
	Objects    []*Object  `json:"objects"`
}

// Database is a database of the backup.
type Database struct {
	Name    string `json:"name"`
	Engine  string `json:"engine"`
	Comment string `json:"comment,omitempty"`
	// Definition is kept for a database whose tables are those of another system.
	Definition string `json:"definition,omitempty"`
	// Omitted are its tables that the backup leaves out. It is nil where that was not recorded.
	Omitted []string `json:"omitted,omitzero"`
}

// Format is the lowest of the store's formats that describes the backup, so that the first release can still restore most.
func (m *Manifest) Format() int {
	if slices.ContainsFunc(m.Objects, func(o *Object) bool { return o.Storage().Intermediate != "" }) {
		return 2
	}
	return 1
}

// Validate sees to it that no name in the manifest leads out of the store or out of a table's folder.
func (m *Manifest) Validate() error {
	for _, o := range m.Objects {
		if o == nil || slices.Contains(o.Storage().Parts, nil) || !o.IsIn(m.Databases) {
			return errors.New("it has an entry that is incomplete")
		}
		for _, text := range []string{o.Definition, o.Storage().Definition} {
			if _, err := syntax.ReadDefinition(text); err != nil {
				return fmt.Errorf("the definition of %s cannot be read: %w", o.FullName(), err)
			}
		}
	}
	for o, p := range Parts(m.Objects) {
		if _, err := ParsePartName(p.Name); err != nil {
			return fmt.Errorf("%s: %w", o.FullName(), err)
		}
		for _, stored := range p.Pieces {
			if _, ok := piece.ParseKey(stored.Key); !ok {
				return fmt.Errorf("%s: %q is not the name of a file in the store", o.FullName(), stored.Key)
			}
		}
	}
	return nil
}

// WithObjects returns the databases that hold one of some objects.
func WithObjects(databases []Database, objects []*Object) []Database {
	return slices.DeleteFunc(slices.Clone(databases), func(d Database) bool {
		return !slices.ContainsFunc(objects, func(o *Object) bool { return o.Database == d.Name })
	})
}

// NameSome names the first few of a list, for a message.
func NameSome(noun string, names []string) string {
	const shown = 10
	switch {
	case len(names) == 1:
		return noun + " " + names[0]
	case len(names) > shown:
		return fmt.Sprintf("%ss %s and %d more", noun, strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return noun + "s " + strings.Join(names, ", ")
}
