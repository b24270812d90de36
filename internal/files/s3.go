package files

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"os"

	"github.com/minio/minio-go/v7"

	"instep/internal/s3"
)

// Bucket is a store on S3.
type Bucket struct{ *s3.Bucket }

// tailSize is how much of a file's end is fetched on opening it. That is a Parquet file's footer, and
// all of a small file.
const tailSize = 1 << 20

// Open implements Store.
func (b *Bucket) Open(ctx context.Context, key string) (File, error) {
	info, err := b.Client.StatObject(ctx, b.Name, b.Object(key), minio.StatObjectOptions{})
	if err != nil {
		return nil, b.Failure("open", key, err)
	}
	r := &ranges{ctx: ctx, bucket: b, key: key, tailAt: info.Size}
	tail := make([]byte, min(info.Size, tailSize))
	if _, err := r.ReadAt(tail, info.Size-int64(len(tail))); err != nil {
		return nil, err
	}
	r.tail, r.tailAt = tail, info.Size-int64(len(tail))
	return section{io.NewSectionReader(r, 0, info.Size)}, nil
}

type section struct{ *io.SectionReader }

func (section) Close() error { return nil }

// ranges reads an object with a request for each part.
type ranges struct {
	ctx    context.Context
	bucket *Bucket
	key    string
	tail   []byte
	tailAt int64
}

func (r *ranges) ReadAt(into []byte, at int64) (int, error) {
	if at >= r.tailAt {
		return copy(into, r.tail[at-r.tailAt:]), nil
	}
	var options minio.GetObjectOptions
	if err := options.SetRange(at, at+int64(len(into))-1); err != nil {
		return 0, err
	}
	body, _, _, err := minio.Core{Client: r.bucket.Client}.GetObject(r.ctx, r.bucket.Name, r.bucket.Object(r.key), options)
	if err != nil {
		return 0, r.bucket.Failure("read", r.key, err)
	}
	n, err := io.ReadFull(body, into)
	return n, r.bucket.Failure("read", r.key, cmp.Or(err, body.Close()))
}

// Read implements Store.
func (b *Bucket) Read(ctx context.Context, key string) ([]byte, error) {
	body, _, _, err := minio.Core{Client: b.Client}.GetObject(ctx, b.Name, b.Object(key), minio.GetObjectOptions{})
	if err != nil {
		return nil, b.Failure("read", key, err)
	}
	data, err := io.ReadAll(body)
	return data, b.Failure("read", key, cmp.Or(err, body.Close()))
}

// List implements Store.
func (b *Bucket) List(ctx context.Context, folder string) (entries []Entry, err error) {
	for o := range b.Client.ListObjectsIter(ctx, b.Name, minio.ListObjectsOptions{Prefix: b.Object(folder) + "/", Recursive: true}) {
		if o.Err != nil {
			return nil, b.Failure("list", folder, o.Err)
		}
		entries = append(entries, Entry{b.Key(o.Key), o.Size, o.LastModified})
	}
	return entries, ctx.Err()
}

// Create implements Store. The file is spooled on the local disk, and sent when it is finished.
func (b *Bucket) Create(_ context.Context, key string) (Upload, error) {
	spool, err := Scratch()
	if err != nil {
		return nil, err
	}
	return &bucketUpload{spool, b, key}, nil
}

type bucketUpload struct {
	*os.File
	bucket *Bucket
	key    string
}

func (u *bucketUpload) Finish(ctx context.Context) error {
	defer u.Abandon()
	size, err := u.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	return u.bucket.put(ctx, u.key, io.NewSectionReader(u.File, 0, size), size)
}

func (u *bucketUpload) Abandon() { u.Close() }

// put sends one request, since the parts of a larger upload would outlive a crash unseen.
func (b *Bucket) put(ctx context.Context, key string, data io.Reader, size int64) error {
	_, err := b.Client.PutObject(ctx, b.Name, b.Object(key), data, size, minio.PutObjectOptions{DisableMultipart: true, SendContentMd5: true})
	return b.Failure("write", key, err)
}

// Write implements Store.
func (b *Bucket) Write(ctx context.Context, key string, data []byte) error {
	return b.put(ctx, key, bytes.NewReader(data), int64(len(data)))
}

// Copy implements Store.
func (b *Bucket) Copy(ctx context.Context, from, to string) error {
	_, err := b.Client.CopyObject(ctx, minio.CopyDestOptions{Bucket: b.Name, Object: b.Object(to)}, minio.CopySrcOptions{Bucket: b.Name, Object: b.Object(from)})
	return b.Failure("copy", from, err)
}

// Sync implements Store.
func (b *Bucket) Sync() error { return nil }

// Delete implements Store.
func (b *Bucket) Delete(ctx context.Context, keys []string) error {
	results, err := b.Client.RemoveObjectsWithIter(ctx, b.Name, func(yield func(minio.ObjectInfo) bool) {
		for _, key := range keys {
			if !yield(minio.ObjectInfo{Key: b.Object(key)}) {
				return
			}
		}
	}, minio.RemoveObjectsOptions{})
	if err != nil {
		return b.Failure("delete", "", err)
	}
	for result := range results {
		if result.Err != nil {
			return b.Failure("delete", b.Key(result.ObjectName), result.Err)
		}
	}
	return ctx.Err()
}
