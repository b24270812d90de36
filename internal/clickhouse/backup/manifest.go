package backup

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
)

// manifest describes a whole backup. It and all that it holds are stored, at the store's format.
type manifest struct {
	Created time.Time `json:"created"`
	Server  string    `json:"server_version"`
	// ServerID tells the shards of a cluster apart. It may be missing.
	ServerID string `json:"server_id,omitempty"`
	// SchemaOnly and Partitions say which rows it did not set out to hold.
	SchemaOnly bool       `json:"schema_only,omitempty"`
	Partitions []string   `json:"partitions,omitempty"`
	Databases  []database `json:"databases"`
	Objects    []*object  `json:"objects"`
}

type database struct {
	Name    string `json:"name"`
	Engine  string `json:"engine"`
	Comment string `json:"comment,omitempty"`
	// Definition is kept for a database whose tables are those of another system.
	Definition string `json:"definition,omitempty"`
	// Omitted are its tables that the backup leaves out. It is nil where that was not recorded.
	Omitted []string `json:"omitted,omitzero"`
}

// object is a table, a view or a dictionary.
type object struct {
	Database   string `json:"database"`
	Name       string `json:"name"`
	Engine     string `json:"engine"`
	Definition string `json:"definition"`
	// Replicated says that a restore cannot place the parts in the table itself.
	Replicated bool `json:"replicated,omitempty"`
	// OfCopy says that it belongs to a copy that instep run keeps.
	OfCopy bool `json:"of_copy,omitempty"`
	// Carrier defines the MergeTree that the parts are of, if the table has another engine. It is of format 2.
	Carrier string `json:"carrier,omitempty"`
	// Unsaved says why the rows that it holds are not in the backup.
	Unsaved   string     `json:"unsaved,omitempty"`
	Parts     []*part    `json:"parts,omitempty"`
	Mutations []mutation `json:"mutations,omitempty"`
	// Inner holds the rows of a materialized view that has no TO.
	Inner *object `json:"inner,omitempty"`

	uuid string // on the server that is being backed up
	lazy bool   // there it stands behind a proxy, which system.parts and system.mutations pass over
}

func (o *object) name() clickhouse.Name { return clickhouse.Name{Database: o.Database, Table: o.Name} }

func (o *object) hasParts() bool { return strings.HasSuffix(o.Engine, "MergeTree") || o.Carrier != "" }

// storage is the table that holds the object's rows, if it has any.
func (o *object) storage() *object {
	if o.Inner != nil {
		return o.Inner
	}
	return o
}

type part struct {
	Name   string  `json:"name"`
	Disk   string  `json:"disk"`
	Pieces []piece `json:"pieces"`

	dir string // where it is frozen
	id  string
}

type piece struct {
	Key  string `json:"key"`
	Size int64  `json:"size"`
}

// mutation is owed to the parts whose version is below its number.
type mutation struct {
	Number int64 `json:"number"`
	// Partition is set for a Replicated table, which numbers a mutation anew in each.
	Partition string   `json:"partition,omitempty"`
	Commands  []string `json:"commands"`
}

func (m mutation) owedTo(p partName) bool {
	return m.Number > p.version && (m.Partition == "" || m.Partition == p.partition)
}

// partName is what the name of a part says.
type partName struct {
	partition string // for a patch, the one that it patches
	version   int64
	patch     bool
}

// readPartName reads PARTITION_MIN_MAX_LEVEL[_VERSION]. A patch's partition is patch-HASH-PARTITION.
func readPartName(name string) (p partName, err error) {
	fields := strings.Split(name, "_")
	if len(fields) < 4 || len(fields) > 5 || !only(name, alphanumerics+"_-") {
		return p, fmt.Errorf("%q is not the name of a part", name)
	}
	p.partition = fields[0]
	if rest, patch := strings.CutPrefix(p.partition, "patch-"); patch {
		_, p.partition, p.patch = strings.Cut(rest, "-")
	}
	version := fields[1]
	if len(fields) == 5 {
		version = fields[4]
	}
	p.version, err = strconv.ParseInt(version, 10, 64)
	if err != nil {
		return p, fmt.Errorf("%q is not the name of a part", name)
	}
	return p, nil
}

// parsed cannot fail, since the name has been read before.
func (p *part) parsed() partName {
	name, _ := readPartName(p.Name)
	return name
}

const alphanumerics = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

func only(text, allowed string) bool { return text != "" && strings.Trim(text, allowed) == "" }

// partsOf gives each part, with the table or the view that it belongs to.
func partsOf(objects []*object) iter.Seq2[*object, *part] {
	return func(yield func(*object, *part) bool) {
		for _, o := range objects {
			for _, p := range o.storage().Parts {
				if !yield(o, p) {
					return
				}
			}
		}
	}
}

// measure counts the parts and their stored bytes.
func measure(objects []*object) (parts int, bytes int64) {
	for _, p := range partsOf(objects) {
		parts++
		for _, piece := range p.Pieces {
			bytes += piece.Size
		}
	}
	return parts, bytes
}

// format is the lowest that describes the backup, so that the first release can still restore most.
func (m *manifest) format() int {
	if slices.ContainsFunc(m.Objects, func(o *object) bool { return o.storage().Carrier != "" }) {
		return 2
	}
	return 1
}

// validate sees to it that no name in the manifest leads out of the store or out of a table's folder.
func (m *manifest) validate() error {
	for _, o := range m.Objects {
		if o == nil || slices.Contains(o.storage().Parts, nil) || !slices.ContainsFunc(m.Databases, func(d database) bool { return d.Name == o.Database }) {
			return errors.New("it has an entry that is incomplete")
		}
		for _, text := range []string{o.Definition, o.storage().Definition} {
			if _, err := syntax.ReadDefinition(text); err != nil {
				return fmt.Errorf("the definition of %s cannot be read: %w", o.name(), err)
			}
		}
	}
	for o, p := range partsOf(m.Objects) {
		if _, err := readPartName(p.Name); err != nil {
			return fmt.Errorf("%s: %w", o.name(), err)
		}
		for _, piece := range p.Pieces {
			if _, ok := readPieceKey(piece.Key); !ok {
				return fmt.Errorf("%s: %q is not the name of a file in the store", o.name(), piece.Key)
			}
		}
	}
	return nil
}
