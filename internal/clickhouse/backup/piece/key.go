package piece

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"

	"instep/internal/blob"
)

// Folder is the one of a store that holds the pieces.
const Folder = "parts"

// Slot is the place of a piece in a part, as ID-N. Any piece of a slot can stand for any other.
type Slot string

// SlotOf returns the slot of piece n of the part that has an id.
func SlotOf(partID string, n int) Slot { return Slot(fmt.Sprintf("%s-%d", partID, n)) }

// PartID is the id of its part.
func (s Slot) PartID() string { return string(s[:2*sha256.Size]) }

// NewKey returns a key for the slot that has never been used.
func (s Slot) NewKey() string {
	return Folder + "/" + string(s) + "-" + strings.ToLower(rand.Text()[:16])
}

const keyCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-"

// ParseKey returns the slot of a key, or false if it is not that of a piece. No key that it accepts leads out of Folder.
func ParseKey(key string) (Slot, bool) {
	name, ok := strings.CutPrefix(key, Folder+"/")
	fields := strings.Split(name, "-")
	if !ok || len(fields) != 3 || len(fields[0]) != 2*sha256.Size || strings.Trim(name, keyCharacters) != "" {
		return "", false
	}
	return Slot(fields[0] + "-" + fields[1]), true
}

// ParseUploadKey is ParseKey that also accepts what a killed upload has left.
func ParseUploadKey(key string) (Slot, bool) {
	if strings.HasSuffix(key, blob.Partial) {
		key, _, _ = strings.Cut(key, ".")
	}
	return ParseKey(key)
}
