// Package piece is the format in which a store holds a part.
//
// A part is stored as its files end to end, cut into pieces of 64 MB. Each piece can be checked and unpacked alone:
//
//	one line of JSON: its segments
//	their bytes
//	the XXH3-128 of its slot, and of all the above
package piece

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync"

	"github.com/zeebo/xxh3"
)

const (
	maxSize      = 64 << 20
	checksumSize = 16
)

// Segment is a stretch of one of a part's files.
type Segment struct {
	Path   string `json:"path"`
	Offset int64  `json:"offset,omitempty"`
	Size   int64  `json:"size"`
}

// notData are the files that describe a part's life on one server.
var notData = map[string]bool{"frozen_metadata.txt": true, "txn_version.txt": true, "delete-on-destroy.txt": true}

// Cut lays the files of the part in a folder out as pieces.
func Cut(dir string) ([][]Segment, error) {
	pieces := [][]Segment{nil}
	free := int64(maxSize) // in the last piece
	err := filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || notData[entry.Name()] {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file", file)
		}
		var offset int64
		for {
			size := min(info.Size()-offset, free)
			last := len(pieces) - 1
			pieces[last] = append(pieces[last], Segment{file[len(dir)+1:], offset, size})
			offset += size
			free -= size
			if offset == info.Size() {
				return nil
			}
			pieces = append(pieces, nil)
			free = maxSize
		}
	})
	return pieces, err
}

func header(segments []Segment) []byte {
	line, _ := json.Marshal(segments) // strings and numbers only
	return append(line, '\n')
}

// Identify returns the id of the frozen part in a folder, and the sizes of its pieces. It reads no column,
// since checksums.txt has a hash of each. The files that this leaves out are text, and are hashed here.
func Identify(dir string) (partID string, sizes []int64, err error) {
	pieces, err := Cut(dir)
	if err != nil {
		return "", nil, err
	}
	hash := sha256.New()
	hasChecksums := false
	for _, segments := range pieces {
		headerSize, _ := hash.Write(header(segments))
		size := int64(headerSize) + checksumSize
		for _, s := range segments {
			size += s.Size
			if path.Ext(s.Path) == ".txt" {
				if err := s.copyTo(hash, dir); err != nil {
					return "", nil, err
				}
			}
			hasChecksums = hasChecksums || s.Path == "checksums.txt" && s.Size > 0
		}
		sizes = append(sizes, size)
	}
	if !hasChecksums {
		return "", nil, fmt.Errorf("%s has no checksums.txt; CHECK TABLE writes one", dir)
	}
	return hex.EncodeToString(hash.Sum(nil)), sizes, nil
}

// Pack writes a piece, from the files in a folder.
func Pack(w io.Writer, at Slot, dir string, segments []Segment) error {
	hash := at.hasher()
	buffered := bufio.NewWriterSize(w, 64<<10)
	both := io.MultiWriter(hash, buffered)
	_, _ = both.Write(header(segments)) // Flush reports it
	for _, s := range segments {
		if err := s.copyTo(both, dir); err != nil {
			return err
		}
	}
	sum := hash.Sum128().Bytes()
	_, _ = buffered.Write(sum[:])
	return buffered.Flush()
}

func (s Slot) hasher() *xxh3.Hasher {
	hash := xxh3.New()
	_, _ = hash.WriteString(string(s)) // it cannot fail
	return hash
}

func (s Segment) copyTo(w io.Writer, dir string) error {
	file, err := os.Open(filepath.Join(dir, s.Path))
	if err != nil {
		return err
	}
	defer file.Close()
	return CopyExactly(w, io.NewSectionReader(file, s.Offset, s.Size), s.Size)
}

// buffers are small enough to stay in a core's cache between the read, the hash and the write.
var buffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// CopyExactly fails with io.ErrUnexpectedEOF if there is less to read.
func CopyExactly(to io.Writer, from io.Reader, size int64) error {
	buffer := buffers.Get().(*[256 << 10]byte)
	defer buffers.Put(buffer)
	// Without the wrapper a file would copy through a small buffer of its own.
	n, err := io.CopyBuffer(struct{ io.Writer }{to}, io.LimitReader(from, size), buffer[:])
	if err == nil && n < size {
		return io.ErrUnexpectedEOF
	}
	return err
}
