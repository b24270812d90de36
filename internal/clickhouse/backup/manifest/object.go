package manifest

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
)

// Object is a table, a view or a dictionary.
type Object struct {
	Database   string `json:"database"`
	Name       string `json:"name"`
	Engine     string `json:"engine"`
	Definition string `json:"definition"`
	// Replicated says that a restore cannot place the parts in the table itself.
	Replicated bool `json:"replicated,omitempty"`
	// OfCopy says that it belongs to a copy that instep run keeps.
	OfCopy bool `json:"of_copy,omitempty"`
	// Intermediate defines the MergeTree that the parts are of, if the table has another engine. It is of format 2.
	Intermediate string `json:"carrier,omitempty"`
	// Unsaved says why the rows that it holds are not in the backup.
	Unsaved   string     `json:"unsaved,omitempty"`
	Parts     []*Part    `json:"parts,omitempty"`
	Mutations []Mutation `json:"mutations,omitempty"`
	// Inner holds the rows of a materialized view that has no TO.
	Inner *Object `json:"inner,omitempty"`

	// UUID is its id on the server that it was read from.
	UUID string `json:"-"`
	// Lazy says that it stands behind a proxy there, which system.parts and system.mutations pass over.
	Lazy bool `json:"-"`
}

// FullName is its name with its database.
func (o *Object) FullName() clickhouse.Name {
	return clickhouse.Name{Database: o.Database, Table: o.Name}
}

// IsIn reports whether it belongs to one of some databases.
func (o *Object) IsIn(databases []Database) bool {
	return slices.ContainsFunc(databases, func(d Database) bool { return d.Name == o.Database })
}

// HasParts reports whether its own rows are saved as parts.
func (o *Object) HasParts() bool {
	return strings.HasSuffix(o.Engine, "MergeTree") || o.Intermediate != ""
}

// Storage is the table that holds the object's rows, if it has any.
func (o *Object) Storage() *Object {
	if o.Inner != nil {
		return o.Inner
	}
	return o
}

// ParsedDefinition is empty if it cannot be read, which Validate reports.
func (o *Object) ParsedDefinition() syntax.Definition {
	d, _ := syntax.ReadDefinition(o.Definition)
	return d
}

// SameAs reports whether two readings are of one object, with one definition.
func (o *Object) SameAs(other *Object) bool {
	if o == nil || other == nil {
		return o == other
	}
	return o.UUID == other.UUID && o.Definition == other.Definition && o.Inner.SameAs(other.Inner)
}

// Caveats say how a restore of the object can differ from the original.
func (o *Object) Caveats(schemaOnly bool) (caveats []string) {
	if why := o.Storage().Unsaved; why != "" && !schemaOnly {
		caveats = append(caveats, fmt.Sprintf("the rows of %s are not in the backup, only its definition: %s", o.FullName(), why))
	}
	if o.ParsedDefinition().HidesSecret() {
		caveats = append(caveats, fmt.Sprintf("the definition of %s has a password or a key, which is not in the backup; "+
			"a restored one needs it set again", o.FullName()))
	}
	for _, risk := range o.Storage().MutationRisks() {
		caveats = append(caveats, fmt.Sprintf("a pending mutation of %s %s", o.FullName(), risk))
	}
	return caveats
}

// MutationRisks say why a restore could not repeat exactly the mutations that a frozen table's rows have yet to get.
func (o *Object) MutationRisks() (risks []string) {
	for _, m := range o.Mutations {
		if slices.ContainsFunc(o.Parts, func(p *Part) bool { return !p.ParsedName().Patch && m.PendingFor(p.ParsedName()) }) {
			risks = append(risks, m.risks(o)...)
		}
	}
	return slices.Compact(risks)
}

// Parts gives each part, with the table or the view that it belongs to.
func Parts(objects []*Object) iter.Seq2[*Object, *Part] {
	return func(yield func(*Object, *Part) bool) {
		for _, o := range objects {
			for _, p := range o.Storage().Parts {
				if !yield(o, p) {
					return
				}
			}
		}
	}
}

// Measure counts the parts and their stored bytes.
func Measure(objects []*Object) (parts int, bytes int64) {
	for _, p := range Parts(objects) {
		parts++
		bytes += p.Size()
	}
	return parts, bytes
}

// CountMutations counts those that a restore of some objects will finish.
func CountMutations(objects []*Object) (count int) {
	for _, o := range objects {
		count += len(o.Storage().Mutations)
	}
	return count
}
