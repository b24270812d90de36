package files

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"os"

	"github.com/minio/minio-go/v7"
)

// Partial ends the key of what a Put in a folder leaves if it is killed. That key begins with the file's own.
const Partial = ".partial"

// Put stores what fill writes, in place of any file of that key. The file appears whole or not at all.
func (f *Folder) Put(_ context.Context, key string, fill func(io.Writer) error) error {
	path := f.path(key)
	file, err := f.create(path+"."+rand.Text()[:8]+Partial, 0o660)
	if err != nil {
		return err
	}
	err = fill(file)
	if err == nil {
		err = file.Sync()
	}
	err = cmp.Or(err, file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name()) // else a sweep will
		return err
	}
	f.finished(path)
	return nil
}

// Stream reads a file from its start to its end.
func (f *Folder) Stream(_ context.Context, key string) (io.ReadCloser, error) {
	return os.Open(f.path(key))
}

// Put is as a Folder's.
func (b *Bucket) Put(ctx context.Context, key string, fill func(io.Writer) error) error {
	upload, err := b.Create(ctx, key)
	if err != nil {
		return err
	}
	if err := fill(upload); err != nil {
		upload.Abandon()
		return err
	}
	return upload.Finish(ctx)
}

// Stream is as a Folder's, and makes one request.
func (b *Bucket) Stream(ctx context.Context, key string) (io.ReadCloser, error) {
	body, _, _, err := minio.Core{Client: b.Client}.GetObject(ctx, b.Name, b.Object(key), minio.GetObjectOptions{})
	return body, b.Failure("read", key, err)
}
