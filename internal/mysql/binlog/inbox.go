package binlog

import (
	"encoding/binary"
	"runtime/debug"
	"slices"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
)

// keptBuffer is the largest buffer that outlives its event.
const keptBuffer = 4 << 20

// inbox receives one packet: a status byte and an event. Of rows that nobody wants it keeps only
// the start, so that a large value in another table costs no memory.
type inbox struct {
	decoder  *decoder
	packet   []byte
	sized    bool
	skipping bool
}

func (in *inbox) Write(p []byte) (int, error) {
	if in.skipping {
		return len(p), nil
	}
	in.packet = append(in.packet, p...)
	if !in.sized && len(in.packet) > telltaleSize && in.packet[0] == protocol.OK_HEADER {
		event := in.packet[1:]
		in.sized, in.skipping = true, in.decoder.unwanted(event)
		if !in.skipping {
			in.packet = slices.Grow(in.packet, max(0, int(binary.LittleEndian.Uint32(event[sizeAt:]))-len(event)))
		}
	}
	return len(p), nil
}

func (in *inbox) empty() {
	in.packet = in.packet[:0]
	in.sized = false
	in.skipping = false
	if cap(in.packet) > keptBuffer {
		in.packet = nil
		debug.FreeOSMemory() // or a run of large rows would pile up between collections
	}
}
