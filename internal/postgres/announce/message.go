package announce

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"slices"
)

// MessagePrefix is the prefix of each Message in the WAL.
const MessagePrefix = "instep"

// Message is what the installed functions write to the WAL. It is of one of four kinds.
type Message struct {
	XID uint64 `json:"xid,string"`

	// Rewritten is a relation that the statement in progress rewrites. CastOnly says that it changes
	// values by nothing but their casts.
	Rewritten uint32 `json:"rewritten"`
	CastOnly  bool   `json:"cast_only"`

	// Tables are those that a statement may have changed, as Snapshot has them, and Dropped those that it dropped.
	Tables   []*Description `json:"tables"`
	Dropped  []uint32       `json:"dropped"`
	Snapshot string         `json:"snapshot"`
	// TriggerState stays the same for as long as the event triggers have been on without a break. Else it is "".
	TriggerState string `json:"watch"`

	// Swapping begins a swap.
	Swapping *Swap `json:"swapping"`

	// Swapped ends one. It is the successor's oid.
	Swapped uint32 `json:"swapped"`
}

// Verify decodes a message if the installed functions wrote it in this transaction.
func (in Installation) Verify(content []byte, xid uint64) (m Message, authentic bool) {
	if !in.Usable || len(content) < sha256.Size {
		return m, false
	}
	signature, payload := content[:sha256.Size], content[sha256.Size:]
	inner := sha256.Sum256(slices.Concat(in.secret, payload))
	outer := sha256.Sum256(slices.Concat(in.secret, inner[:]))
	if !hmac.Equal(signature, outer[:]) {
		return m, false
	}
	if err := json.Unmarshal(payload, &m); err != nil {
		return m, false
	}
	return m, m.XID == xid
}
