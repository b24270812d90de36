package upsert

import (
	"encoding/binary"
	"fmt"
	"os"

	"instep/internal/blob"
	"instep/internal/change"
	"instep/internal/lake/keyindex"
)

const (
	versionSize = 16
	// heldVersions is how many stay in memory.
	heldVersions = 1 << 18
)

// versionLog holds the versions of consecutively numbered changes, the earlier ones in a temporary file.
type versionLog struct {
	first   int64
	spilled int64
	file    *os.File
	held    []byte
}

func (l *versionLog) reset(first int64) {
	if l.file != nil {
		l.file.Close()
	}
	*l = versionLog{first: first}
}

func (l *versionLog) add(v change.Version) (err error) {
	l.held = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(l.held, v.Order), v.Ordinal)
	if len(l.held) < heldVersions*versionSize {
		return nil
	}
	if l.file == nil {
		l.file, err = blob.Scratch()
		if err != nil {
			return err
		}
	}
	if _, err := l.file.Write(l.held); err != nil {
		return fmt.Errorf("cannot write a temporary file: %w", err)
	}
	l.spilled += heldVersions
	l.held = l.held[:0]
	return nil
}

func (l *versionLog) at(number int64) (change.Version, error) {
	var data [versionSize]byte
	i := number - l.first
	if i >= l.spilled {
		copy(data[:], l.held[(i-l.spilled)*versionSize:])
	} else if _, err := l.file.ReadAt(data[:], i*versionSize); err != nil {
		return change.Version{}, fmt.Errorf("cannot read a temporary file: %w", err)
	}
	return change.Version{Order: binary.LittleEndian.Uint64(data[:]), Ordinal: binary.LittleEndian.Uint64(data[8:])}, nil
}

// latest returns the change of the highest version, and of equal ones the last.
func (l *versionLog) latest(entries []keyindex.Entry) (winner keyindex.Entry, _ error) {
	if len(entries) == 1 {
		return entries[0], nil
	}
	var highest change.Version
	for _, e := range entries {
		v, err := l.at(e.Row())
		if err != nil {
			return winner, err
		}
		if v.Order > highest.Order || v.Order == highest.Order && v.Ordinal >= highest.Ordinal {
			winner = e
			highest = v
		}
	}
	return winner, nil
}
