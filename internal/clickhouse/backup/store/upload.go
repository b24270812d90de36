package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/piece"
	"instep/internal/clickhouse/backup/transfer"
	"instep/internal/wait"
)

const heartbeatEvery = 2 * time.Second

// CheckFree fails if a name is taken, or if a later release has written to the store.
func (s *Store) CheckFree(ctx context.Context, name string) error {
	complete, err := s.complete(ctx)
	if err != nil || len(complete) == 0 {
		return err
	}
	if len(named(complete, name)) > 0 {
		return fmt.Errorf("backup %s already exists in %s\n  choose another name, or delete that one first", name, s)
	}
	if _, err := s.readManifest(ctx, complete[len(complete)-1].id.manifestKey()); is[NewerFormatError](err) {
		return err
	}
	return nil
}

// Save stores a backup whose parts are frozen and identified, and gives their pieces keys. It returns
// how many bytes the store lacked.
func (s *Store) Save(ctx context.Context, name string, m *manifest.Manifest, opts transfer.Options) (added int64, err error) {
	u := &upload{store: s, id: newBackupID(name, m.Created), manifest: m}
	stop, err := u.startHeartbeat(ctx)
	if err != nil {
		return 0, err
	}
	defer stop()
	if err := u.writeClaim(ctx); err != nil {
		return 0, err
	}
	added, err = u.sendPieces(ctx, opts)
	if err != nil {
		return added, incomplete(err)
	}
	if err := u.commit(ctx); err != nil {
		return added, incomplete(err)
	}
	return added, nil
}

func incomplete(err error) error {
	return fmt.Errorf("%w\n  the backup is incomplete; the same command carries on with what has been uploaded", err)
}

// upload is a backup on its way into the store. It takes the steps 1 to 6 of the package's doc.
type upload struct {
	store    *Store
	id       backupID
	manifest *manifest.Manifest
}

// startHeartbeat shows that this process lives, until stop is called.
func (u *upload) startHeartbeat(ctx context.Context) (stop func(), err error) {
	if err := u.writeHeartbeat(ctx); err != nil {
		return nil, err
	}
	beating, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for wait.Sleep(beating, heartbeatEvery) == nil {
			_ = u.writeHeartbeat(beating) // safety does not rest on it
		}
	}()
	return func() {
		cancel()
		<-ended
		ctx, cancel := transfer.CleanupContext(ctx)
		defer cancel()
		_ = u.store.files.Delete(ctx, []string{u.id.heartbeatKey()}) // else it falls silent
	}, nil
}

func (u *upload) writeHeartbeat(ctx context.Context) error {
	return u.store.files.Put(ctx, u.id.heartbeatKey(), func(w io.Writer) error {
		hostname, _ := os.Hostname()
		_, err := fmt.Fprintf(w, "process %d on %s\n", os.Getpid(), hostname)
		return err
	})
}

func (u *upload) writeClaim(ctx context.Context) error {
	c := &claim{}
	for _, p := range manifest.Parts(u.manifest.Objects) {
		c.Parts = append(c.Parts, p.ID)
	}
	return write(ctx, u.store, u.id.claimKey(), 1, c)
}

// sizedSlot keeps a piece that has been cut short from being used again.
type sizedSlot struct {
	slot piece.Slot
	size int64
}

// reusablePieces returns the keys of the pieces that no sweep can remove, now that the claim is written.
func (u *upload) reusablePieces(ctx context.Context) (map[sizedSlot]string, error) {
	lists, err := u.store.deleteLists(ctx)
	if err != nil {
		return nil, err
	}
	listed := map[string]bool{}
	for _, list := range lists {
		for _, key := range list.Keys {
			listed[key] = true
		}
	}
	files, err := u.store.files.List(ctx, piece.Folder)
	reusable := make(map[sizedSlot]string, len(files))
	for _, f := range files {
		if slot, ok := piece.ParseKey(f.Key); ok && !listed[f.Key] {
			reusable[sizedSlot{slot, f.Size}] = f.Key
		}
	}
	return reusable, err
}

// sendPieces gives each piece a key, and stores those that the store lacks. It returns how many bytes that was.
func (u *upload) sendPieces(ctx context.Context, opts transfer.Options) (int64, error) {
	keys, err := u.reusablePieces(ctx)
	if err != nil {
		return 0, err
	}
	type pieceOf struct {
		part *manifest.Part
		n    int
	}
	var missing []pieceOf
	meter := &transfer.Meter{Progress: opts.Progress}
	for _, p := range manifest.Parts(u.manifest.Objects) {
		for n := range p.Pieces {
			at := sizedSlot{piece.SlotOf(p.ID, n), p.Pieces[n].Size}
			if keys[at] == "" {
				keys[at] = at.slot.NewKey()
				missing = append(missing, pieceOf{p, n})
				meter.Total += at.size
			}
			p.Pieces[n].Key = keys[at]
		}
	}
	return meter.Total, transfer.Each(ctx, opts.Threads, missing, func(ctx context.Context, m pieceOf) error {
		if err := u.sendPiece(ctx, m.part, m.n); err != nil {
			return err
		}
		meter.Add(m.part.Pieces[m.n].Size)
		return nil
	})
}

func (u *upload) sendPiece(ctx context.Context, p *manifest.Part, n int) error {
	pieces, err := piece.Cut(p.Dir) // again, since the lists of all parts' files might not fit in memory
	if err != nil {
		return err
	}
	errChanged := fmt.Errorf("%s has changed since it was frozen", p.Dir)
	if len(pieces) != len(p.Pieces) {
		return errChanged
	}
	return u.store.files.Put(ctx, p.Pieces[n].Key, func(w io.Writer) error {
		counted := &counter{to: w}
		if err := piece.Pack(counted, piece.SlotOf(p.ID, n), p.Dir, pieces[n]); err != nil {
			return err
		}
		if counted.bytes != p.Pieces[n].Size {
			return errChanged
		}
		return nil
	})
}

type counter struct {
	to    io.Writer
	bytes int64
}

func (c *counter) Write(p []byte) (int, error) {
	c.bytes += int64(len(p))
	return c.to.Write(p)
}

// commit makes the backup complete.
func (u *upload) commit(ctx context.Context) error {
	s := u.store
	if err := u.syncAndCheckClaim(ctx); err != nil {
		return err
	}
	if err := write(ctx, s, u.id.manifestKey(), u.manifest.Format(), u.manifest); err != nil {
		return err
	}
	ctx, cancel := transfer.CleanupContext(ctx)
	defer cancel()
	if err := u.syncAndCheckClaim(ctx); err != nil {
		undoErr := s.files.Delete(ctx, []string{u.id.manifestKey()})
		return errors.Join(err, undoErr)
	}
	// The claims of earlier runs have kept their uploads for this one. If they stay, a prune removes them.
	running, _ := s.entries(ctx, runningFolder)
	_ = s.files.Delete(ctx, keysOf(named(running, u.id.name)))
	return nil
}

func (u *upload) syncAndCheckClaim(ctx context.Context) error {
	if err := u.store.files.Sync(); err != nil {
		return err
	}
	_, err := u.store.files.Read(ctx, u.id.claimKey())
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("backup %s was deleted while it ran, or another of that name has finished first", u.id.name)
	}
	return err
}
