package restore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sync/semaphore"

	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/piece"
	"instep/internal/clickhouse/backup/store"
	"instep/internal/clickhouse/backup/transfer"
)

// downloader unpacks parts into the folders of tables.
type downloader struct {
	store   *store.Store
	owner   host.Owner
	threads int
	// running bounds the downloads of all tables together.
	running *semaphore.Weighted
	meter   *transfer.Meter
}

func newDownloader(from *store.Store, owner host.Owner, opts transfer.Options, totalBytes int64) *downloader {
	return &downloader{
		store:   from,
		owner:   owner,
		threads: opts.Threads,
		running: semaphore.NewWeighted(int64(opts.Threads)),
		meter:   &transfer.Meter{Total: totalBytes, Progress: opts.Progress},
	}
}

// download puts parts in the folder incoming of their disks.
func (d *downloader) download(ctx context.Context, to folders, parts []*manifest.Part) error {
	type job struct {
		part  *manifest.Part
		piece manifest.Piece
	}
	var jobs []job
	for _, p := range parts {
		for _, stored := range p.Pieces {
			jobs = append(jobs, job{p, stored})
		}
	}
	return transfer.Each(ctx, d.threads, jobs, func(ctx context.Context, j job) error {
		if err := d.running.Acquire(ctx, 1); err != nil {
			return err
		}
		defer d.running.Release(1)
		if err := d.unpack(ctx, to.of(j.part).root, filepath.Join(incoming, j.part.Name), j.piece); err != nil {
			return fmt.Errorf("part %s: %w", j.part.Name, err)
		}
		d.meter.Add(j.piece.Size)
		return nil
	})
}

func (d *downloader) unpack(ctx context.Context, table *os.Root, dir string, p manifest.Piece) error {
	if err := d.owner.Mkdir(table, dir); err != nil {
		return err
	}
	root, err := table.OpenRoot(dir)
	if err != nil {
		return err
	}
	err = d.store.Unpack(ctx, p, func(s piece.Segment, data io.Reader) error { return d.writeSegment(root, s, data) })
	closeErr := root.Close()
	return errors.Join(err, closeErr)
}

func (d *downloader) writeSegment(part *os.Root, s piece.Segment, data io.Reader) error {
	if dir := filepath.Dir(s.Path); dir != "." {
		if err := d.owner.Mkdir(part, dir); err != nil {
			return err
		}
	}
	file, err := d.owner.Create(part, s.Path)
	if err != nil {
		return err
	}
	err = piece.CopyExactly(io.NewOffsetWriter(file, s.Offset), data, s.Size)
	closeErr := file.Close()
	return errors.Join(err, closeErr)
}
