package manifest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"instep/internal/clickhouse/backup/piece"
	"instep/internal/clickhouse/syntax"
)

// Part is a data part of a MergeTree.
type Part struct {
	Name   string  `json:"name"`
	Disk   string  `json:"disk"`
	Pieces []Piece `json:"pieces"`

	// Dir is where it is frozen, and ID the digest of its content.
	Dir string `json:"-"`
	ID  string `json:"-"`
}

// Piece is a file in the store, in the format of package piece.
type Piece struct {
	Key  string `json:"key"`
	Size int64  `json:"size"`
}

// Identify gives a frozen part its ID, and pieces that lack only their keys.
func (p *Part) Identify() error {
	id, sizes, err := piece.Identify(p.Dir)
	if err != nil {
		return err
	}
	p.ID = id
	for _, size := range sizes {
		p.Pieces = append(p.Pieces, Piece{Size: size})
	}
	return nil
}

// Size is that of its pieces, in bytes.
func (p *Part) Size() (bytes int64) {
	for _, stored := range p.Pieces {
		bytes += stored.Size
	}
	return bytes
}

// ParsedName is for a name that ParsePartName has accepted before.
func (p *Part) ParsedName() PartName {
	name, _ := ParsePartName(p.Name)
	return name
}

// PartName is what the name of a part says.
type PartName struct {
	// Partition is an id. A patch has that of the partition which it patches.
	Partition string
	// Version is its data version.
	Version int64
	// Patch says that it holds a lightweight update.
	Patch bool
}

const partNameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

// ParsePartName reads PARTITION_MIN_MAX_LEVEL[_VERSION]. A patch's partition is patch-HASH-PARTITION.
func ParsePartName(name string) (p PartName, err error) {
	fields := strings.Split(name, "_")
	if len(fields) < 4 || len(fields) > 5 || strings.Trim(name, partNameCharacters) != "" {
		return p, fmt.Errorf("%q is not the name of a part", name)
	}
	p.Partition = fields[0]
	if rest, patch := strings.CutPrefix(p.Partition, "patch-"); patch {
		_, p.Partition, p.Patch = strings.Cut(rest, "-")
	}
	version := fields[1]
	if len(fields) == 5 {
		version = fields[4]
	}
	p.Version, err = strconv.ParseInt(version, 10, 64)
	if err != nil {
		return p, fmt.Errorf("%q is not the name of a part", name)
	}
	return p, nil
}

// Mutation is owed to the parts whose version is below its number.
type Mutation struct {
	Number int64 `json:"number"`
	// Partition is set for a Replicated table, which numbers a mutation anew in each.
	Partition string   `json:"partition,omitempty"`
	Commands  []string `json:"commands"`
}

// PendingFor reports whether the server has yet to apply the mutation to a part.
func (m Mutation) PendingFor(p PartName) bool {
	return m.Number > p.Version && (m.Partition == "" || m.Partition == p.Partition)
}

// ParsedCommands says what each command does.
func (m Mutation) ParsedCommands() []syntax.Command {
	commands := make([]syntax.Command, len(m.Commands))
	for i, text := range m.Commands {
		tokens, _ := syntax.Lex(text) // the server has printed it
		commands[i] = syntax.ReadCommand(tokens)
	}
	return commands
}

// risks say why a restore could not repeat a mutation exactly, or why it should not be stored.
func (m Mutation) risks(table *Object) (risks []string) {
	for i, command := range m.ParsedCommands() {
		if why := command.Unrepeatable(table.ParsedDefinition()); why != "" {
			risks = append(risks, fmt.Sprintf("%s, so a restore cannot repeat it exactly: %s", why, syntax.Redact(m.Commands[i])))
		}
	}
	if slices.ContainsFunc(m.Commands, syntax.MayHoldSecret) {
		risks = append(risks, "may hold a key, which a backup cannot hide")
	}
	return risks
}
