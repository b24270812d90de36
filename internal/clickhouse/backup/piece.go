package backup

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"instep/internal/blob"
)

// A part is stored as its files end to end, cut into pieces. Each piece can be checked and unpacked alone:
//
//	one line of JSON: its segments
//	their bytes
//	the XXH3-128 of its slot, and of all the above
const (
	pieceSize    = 64 << 20
	checksumSize = 16
	// maxHeaderSize is far above what the widest table needs.
	maxHeaderSize = 32 << 20
)

// segment is a stretch of one of a part's files.
type segment struct {
	Path   string `json:"path"`
	Offset int64  `json:"offset,omitempty"`
	Size   int64  `json:"size"`
}

// slot is the place of a piece in a part, as ID-N. Any piece of a slot can stand for any other.
type slot string

func slotOf(id string, n int) slot { return slot(fmt.Sprintf("%s-%d", id, n)) }

func (s slot) part() string { return string(s[:2*sha256.Size]) }

func (s slot) newKey() string { return partsFolder + "/" + string(s) + "-" + nonce() }

func readPieceKey(key string) (slot, bool) {
	name, ok := strings.CutPrefix(key, partsFolder+"/")
	fields := strings.Split(name, "-")
	if !ok || len(fields) != 3 || len(fields[0]) != 2*sha256.Size || !only(name, alphanumerics+"-") {
		return "", false
	}
	return slot(fields[0] + "-" + fields[1]), true
}

// readUploadKey also accepts what a killed upload has left.
func readUploadKey(key string) (slot, bool) {
	if strings.HasSuffix(key, blob.Partial) {
		key, _, _ = strings.Cut(key, ".")
	}
	return readPieceKey(key)
}

// notData are the files that describe a part's life on one server.
var notData = map[string]bool{"frozen_metadata.txt": true, "txn_version.txt": true, "delete-on-destroy.txt": true}

// cut lays a part's files out as pieces.
func cut(dir string) ([][]segment, error) {
	pieces, room := [][]segment{nil}, int64(pieceSize)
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
		for offset := int64(0); ; pieces, room = append(pieces, nil), pieceSize {
			size := min(info.Size()-offset, room)
			pieces[len(pieces)-1] = append(pieces[len(pieces)-1], segment{file[len(dir)+1:], offset, size})
			offset, room = offset+size, room-size
			if offset == info.Size() {
				return nil
			}
		}
	})
	return pieces, err
}

func header(segments []segment) []byte {
	line, _ := json.Marshal(segments) // strings and numbers only
	return append(line, '\n')
}

// identify gives a frozen part its id, and the sizes of its pieces. It reads no column, since
// checksums.txt has a hash of each. What that leaves out is text.
func (p *part) identify() error {
	pieces, err := cut(p.dir)
	if err != nil {
		return err
	}
	hash, vouched := sha256.New(), false
	for _, segments := range pieces {
		size, _ := hash.Write(header(segments))
		stored := piece{Size: int64(size) + checksumSize}
		for _, s := range segments {
			stored.Size += s.Size
			if path.Ext(s.Path) == ".txt" {
				if err := s.copyTo(hash, p.dir); err != nil {
					return err
				}
			}
			vouched = vouched || s.Path == "checksums.txt" && s.Size > 0
		}
		p.Pieces = append(p.Pieces, stored)
	}
	if !vouched {
		return fmt.Errorf("%s has no checksums.txt; CHECK TABLE writes one", p.dir)
	}
	p.id = hex.EncodeToString(hash.Sum(nil))
	return nil
}

// buffers are small enough to stay in a core's cache between the read, the hash and the write.
var buffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// copyExactly fails with io.ErrUnexpectedEOF if there is less to read.
func copyExactly(to io.Writer, from io.Reader, size int64) error {
	buffer := buffers.Get().(*[256 << 10]byte)
	defer buffers.Put(buffer)
	// Without the wrapper a file would copy through a small buffer of its own.
	n, err := io.CopyBuffer(struct{ io.Writer }{to}, io.LimitReader(from, size), buffer[:])
	if err == nil && n < size {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (s segment) copyTo(w io.Writer, dir string) error {
	file, err := os.Open(filepath.Join(dir, s.Path))
	if err != nil {
		return err
	}
	defer file.Close()
	return copyExactly(w, io.NewSectionReader(file, s.Offset, s.Size), s.Size)
}

func (s slot) hasher() *xxh3.Hasher {
	hash := xxh3.New()
	_, _ = hash.WriteString(string(s)) // it cannot fail
	return hash
}

// pack writes a piece.
func pack(w io.Writer, at slot, dir string, segments []segment) error {
	hash, buffered := at.hasher(), bufio.NewWriterSize(w, 64<<10)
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

// unpack gives each segment of a piece to a function, which must read it all. What that has
// read can be trusted only if unpack succeeds. After a broken connection it starts again.
func (s *Store) unpack(ctx context.Context, p piece, each func(segment, io.Reader) error) (err error) {
	const tries = 4
	for range tries {
		err = s.unpackOnce(ctx, p, each)
		if !is[brokenError](err) || ctx.Err() != nil {
			break
		}
	}
	return err
}

func (s *Store) unpackOnce(ctx context.Context, p piece, each func(segment, io.Reader) error) error {
	stream, err := s.files.Stream(ctx, p.Key)
	if errors.Is(err, fs.ErrNotExist) {
		return missingError(s.url(p.Key))
	} else if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	damaged := func(cause error) error { return damagedError{s.url(p.Key), cause} }
	source := &endWatcher{Reader: stream}
	at, _ := readPieceKey(p.Key) // the manifest has been validated
	hash := at.hasher()
	hashed := io.TeeReader(io.LimitReader(source, p.Size-checksumSize), hash)
	decoder := json.NewDecoder(io.LimitReader(hashed, maxHeaderSize))
	var segments []segment
	if err := decoder.Decode(&segments); source.failure != nil {
		return brokenError{s.url(p.Key), source.failure}
	} else if err != nil || !fit(segments, p.Size-checksumSize-decoder.InputOffset()-1) {
		return damaged(errors.New("its list of files is wrong"))
	}
	rest := io.MultiReader(decoder.Buffered(), hashed)
	err = copyExactly(io.Discard, rest, 1) // the line's end
	for i := 0; err == nil && i < len(segments); i++ {
		err = each(segments[i], rest)
	}
	var tail []byte
	if err == nil {
		tail, err = io.ReadAll(io.LimitReader(source, checksumSize+1))
	}
	switch sum := hash.Sum128().Bytes(); {
	case source.failure != nil:
		return brokenError{s.url(p.Key), source.failure}
	case errors.Is(err, io.ErrUnexpectedEOF):
		return damaged(errors.New("it is too short"))
	case err == nil && !bytes.Equal(tail, sum[:]):
		return damaged(errChecksum)
	}
	return err
}

// fit reports whether segments stay within their part, and add up to a size.
func fit(segments []segment, size int64) bool {
	for _, s := range segments {
		size -= s.Size
		if !filepath.IsLocal(s.Path) || s.Offset < 0 || s.Size < 0 || size < 0 {
			return false
		}
	}
	return size == 0
}

// endWatcher tells a broken connection from a short file.
type endWatcher struct {
	io.Reader
	failure error
}

func (w *endWatcher) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.failure = err
	}
	return n, err
}

type brokenError struct {
	url   string
	cause error
}

func (e brokenError) Error() string { return "cannot read " + e.url + ": " + e.cause.Error() }
func (e brokenError) Unwrap() error { return e.cause }

type missingError string

func (e missingError) Error() string { return string(e) + " is missing" }
