package piece

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"path/filepath"
)

// maxHeaderSize is far above what the widest table needs.
const maxHeaderSize = 32 << 20

// Corrupt says how a piece differs from what was written.
type Corrupt string

func (c Corrupt) Error() string { return string(c) }

// Unpack reads a piece of a size, and gives each segment to a function, which must read it all. What that
// has read can be trusted only if Unpack succeeds. An error in reading from may come back as a Corrupt.
func Unpack(from io.Reader, at Slot, size int64, each func(Segment, io.Reader) error) error {
	err := unpack(from, at, size-checksumSize, each)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return Corrupt("it is too short")
	}
	return err
}

func unpack(from io.Reader, at Slot, hashedSize int64, each func(Segment, io.Reader) error) error {
	hash := at.hasher()
	hashed := io.TeeReader(io.LimitReader(from, hashedSize), hash)
	decoder := json.NewDecoder(io.LimitReader(hashed, maxHeaderSize))
	var segments []Segment
	if err := decoder.Decode(&segments); err != nil || !fit(segments, hashedSize-decoder.InputOffset()-1) {
		return Corrupt("its list of files is wrong")
	}
	rest := io.MultiReader(decoder.Buffered(), hashed)
	if err := CopyExactly(io.Discard, rest, 1); err != nil { // the line's end
		return err
	}
	for _, s := range segments {
		if err := each(s, rest); err != nil {
			return err
		}
	}
	tail, err := io.ReadAll(io.LimitReader(from, checksumSize+1))
	if err != nil {
		return err
	}
	if sum := hash.Sum128().Bytes(); !bytes.Equal(tail, sum[:]) {
		return Corrupt("its checksum is wrong")
	}
	return nil
}

// fit reports whether segments stay within their part, and add up to a size.
func fit(segments []Segment, size int64) bool {
	for _, s := range segments {
		size -= s.Size
		if !filepath.IsLocal(s.Path) || s.Offset < 0 || s.Size < 0 || size < 0 {
			return false
		}
	}
	return size == 0
}
