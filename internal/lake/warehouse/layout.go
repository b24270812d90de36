package warehouse

import (
	"crypto/rand"
	"path"
	"strings"

	"instep/internal/schema"
)

// The subfolders of a table's folder.
const (
	dataFolder     = "data"
	metadataFolder = "metadata"
	draftPrefix    = "data-"
)

// mark is in the name of every file that instep writes. It removes no other.
const mark = "-instep-"

// IsOurs reports whether instep has named a file.
func IsOurs(key string) bool { return strings.Contains(path.Base(key), mark) }

// KindOf returns the word that begins a file's name.
func KindOf(key string) string {
	kind, _, _ := strings.Cut(path.Base(key), mark)
	return kind
}

// TableFolderOf returns the folder of the table that a file belongs to.
func TableFolderOf(key string) string { return path.Dir(path.Dir(key)) }

// InMetadataFolder reports whether a key or a location is among a table's metadata, which a draft's is not.
func InMetadataFolder(key string) bool { return path.Base(path.Dir(key)) == metadataFolder }

// DraftOf returns the id of the draft that has written a file, if one has.
func DraftOf(key string) (id string, ok bool) {
	return strings.CutPrefix(path.Base(path.Dir(key)), draftPrefix)
}

// DraftFolder returns the folder that holds all files of a draft.
func DraftFolder(tableFolder, id string) string { return path.Join(tableFolder, draftPrefix+id) }

func randomName() string { return strings.ToLower(rand.Text()) }

// NewTableFolder gives a table a folder that no other has had. It stays through renames.
func NewTableFolder(name schema.Name) string {
	plain := func(text string) string {
		text = strings.Map(func(r rune) rune {
			if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
				return r
			}
			return '_'
		}, text)
		return text[:min(len(text), 64)]
	}
	return plain(name.Schema) + "/" + plain(name.Table) + "-" + randomName()[:10]
}

// Namer gives out the keys of one writer's new files.
type Namer struct {
	// Folder is the table's. Draft is the id of the draft that is being written, if it is one.
	Folder, Draft string
	// Uncommitted are the keys that it has given out since the last commit.
	Uncommitted []string
}

// DataKey returns a new key for a data file or a delete file.
func (n *Namer) DataKey(kind string) string { return n.newKey(dataFolder, kind, ".parquet") }

// MetadataKey returns a new key for a metadata file, a manifest list or a manifest.
func (n *Namer) MetadataKey(kind, extension string) string {
	return n.newKey(metadataFolder, kind, extension)
}

func (n *Namer) newKey(subfolder, kind, extension string) string {
	if n.Draft != "" {
		subfolder = draftPrefix + n.Draft
	}
	key := path.Join(n.Folder, subfolder, kind+mark+randomName()+extension)
	n.Uncommitted = append(n.Uncommitted, key)
	return key
}
