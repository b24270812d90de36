package store

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/piece"
)

// Unpack downloads a piece of a manifest, as piece.Unpack reads it. After a broken connection it starts again.
func (s *Store) Unpack(ctx context.Context, p manifest.Piece, each func(piece.Segment, io.Reader) error) (err error) {
	const tries = 4
	for range tries {
		err = s.unpackOnce(ctx, p, each)
		if !is[brokenError](err) || ctx.Err() != nil {
			break
		}
	}
	return err
}

func (s *Store) unpackOnce(ctx context.Context, p manifest.Piece, each func(piece.Segment, io.Reader) error) error {
	stream, err := s.files.Stream(ctx, p.Key)
	if errors.Is(err, fs.ErrNotExist) {
		return missingError(s.url(p.Key))
	}
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }() // it was only read
	source := &endWatcher{from: stream}
	slot, _ := piece.ParseKey(p.Key) // the manifest has been validated
	err = piece.Unpack(source, slot, p.Size, each)
	switch {
	case source.failure != nil:
		return brokenError{s.url(p.Key), source.failure}
	case is[piece.Corrupt](err):
		return damagedError{s.url(p.Key), err}
	}
	return err
}

// endWatcher tells a broken connection from a short file.
type endWatcher struct {
	from    io.Reader
	failure error
}

func (w *endWatcher) Read(p []byte) (int, error) {
	n, err := w.from.Read(p)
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
