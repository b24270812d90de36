package binlog

import (
	"encoding/binary"
	"runtime/debug"
	"slices"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
)

// keptBuffer is the largest buffer that outlives its event.
const keptBuffer = 4 << 20

// packetBuffer receives one packet: a status byte and an event. Of rows that nobody wants it keeps only
// the start, so that a large value in another table costs no memory.
type packetBuffer struct {
	decoder  *decoder
	packet   []byte
	sized    bool
	skipping bool
}

func (b *packetBuffer) Write(p []byte) (int, error) {
	if b.skipping {
		return len(p), nil
	}
	b.packet = append(b.packet, p...)
	if !b.sized && len(b.packet) > peekSize && b.packet[0] == protocol.OK_HEADER {
		event := b.packet[1:]
		b.sized = true
		b.skipping = b.decoder.unwanted(event)
		if !b.skipping {
			b.packet = slices.Grow(b.packet, max(0, int(binary.LittleEndian.Uint32(event[sizeAt:]))-len(event)))
		}
	}
	return len(p), nil
}

func (b *packetBuffer) reset() {
	b.packet = b.packet[:0]
	b.sized = false
	b.skipping = false
	if cap(b.packet) > keptBuffer {
		b.packet = nil
		debug.FreeOSMemory() // or a run of large rows would pile up between collections
	}
}
