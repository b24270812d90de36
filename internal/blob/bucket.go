package blob

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/minio/minio-go/v7"
)

// Bucket is a store on S3: a folder in a bucket.
type Bucket struct {
	client *minio.Client
	name   string
	// prefix has no slash at either end, and may be empty.
	prefix string
}

// URL implements Store. It has no options.
func (b *Bucket) URL() string { return "s3://" + b.name + strings.TrimSuffix("/"+b.prefix, "/") }

// object is the name in the bucket for a key.
func (b *Bucket) object(key string) string { return path.Join(b.prefix, key) }

// key is the reverse of object.
func (b *Bucket) key(object string) string { return strings.TrimPrefix(object, b.prefix+"/") }

// tailSize is how much of a file's end is fetched on opening it. That is a Parquet file's footer, and
// all of a small file.
const tailSize = 1 << 20

// Open implements Store.
func (b *Bucket) Open(ctx context.Context, key string) (File, error) {
	info, err := b.client.StatObject(ctx, b.name, b.object(key), minio.StatObjectOptions{})
	if err != nil {
		return nil, b.failure("open", key, err)
	}
	r := &ranges{ctx: ctx, bucket: b, key: key, tailAt: info.Size}
	tail := make([]byte, min(info.Size, tailSize))
	if _, err := r.ReadAt(tail, info.Size-int64(len(tail))); err != nil {
		return nil, err
	}
	r.tail = tail
	r.tailAt = info.Size - int64(len(tail))
	return section{io.NewSectionReader(r, 0, info.Size)}, nil
}

// section holds no connection between its reads.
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
	body, err := r.bucket.get(r.ctx, r.key, options)
	if err != nil {
		return 0, err
	}
	n, err := io.ReadFull(body, into)
	closeErr := body.Close()
	return n, r.bucket.failure("read", r.key, cmp.Or(err, closeErr))
}

func (b *Bucket) get(ctx context.Context, key string, options minio.GetObjectOptions) (io.ReadCloser, error) {
	body, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.object(key), options)
	return body, b.failure("read", key, err)
}

// Stream implements Store. It makes one request.
func (b *Bucket) Stream(ctx context.Context, key string) (io.ReadCloser, error) {
	return b.get(ctx, key, minio.GetObjectOptions{})
}

// Read implements Store.
func (b *Bucket) Read(ctx context.Context, key string) ([]byte, error) {
	body, err := b.Stream(ctx, key)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(body)
	closeErr := body.Close()
	return data, b.failure("read", key, cmp.Or(err, closeErr))
}

// List implements Store.
func (b *Bucket) List(ctx context.Context, folder string) (entries []Entry, err error) {
	for o := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.object(folder) + "/", Recursive: true}) {
		if o.Err != nil {
			return nil, b.failure("list", folder, o.Err)
		}
		entries = append(entries, Entry{b.key(o.Key), o.Size, o.LastModified})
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
	spool  *os.File
	bucket *Bucket
	key    string
}

func (u *bucketUpload) Write(p []byte) (int, error) { return u.spool.Write(p) }

func (u *bucketUpload) Finish(ctx context.Context) error {
	defer u.Abandon()
	size, err := u.spool.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	return u.bucket.send(ctx, u.key, io.NewSectionReader(u.spool, 0, size), size)
}

func (u *bucketUpload) Abandon() { u.spool.Close() }

// send makes one request, since the parts of a larger upload would outlive a crash unseen.
func (b *Bucket) send(ctx context.Context, key string, data io.Reader, size int64) error {
	options := minio.PutObjectOptions{DisableMultipart: true, SendContentMd5: true}
	_, err := b.client.PutObject(ctx, b.name, b.object(key), data, size, options)
	return b.failure("write", key, err)
}

// Write implements Store.
func (b *Bucket) Write(ctx context.Context, key string, data []byte) error {
	return b.send(ctx, key, bytes.NewReader(data), int64(len(data)))
}

// Put implements Store.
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

// Copy implements Store.
func (b *Bucket) Copy(ctx context.Context, from, to string) error {
	source := minio.CopySrcOptions{Bucket: b.name, Object: b.object(from)}
	destination := minio.CopyDestOptions{Bucket: b.name, Object: b.object(to)}
	_, err := b.client.CopyObject(ctx, destination, source)
	return b.failure("copy", from, err)
}

// Sync implements Store. S3 confirms an upload only once it is durable, so there is nothing to wait for.
func (b *Bucket) Sync() error { return nil }

// Delete implements Store.
func (b *Bucket) Delete(ctx context.Context, keys []string) error {
	results, err := b.client.RemoveObjectsWithIter(ctx, b.name, func(yield func(minio.ObjectInfo) bool) {
		for _, key := range keys {
			if !yield(minio.ObjectInfo{Key: b.object(key)}) {
				return
			}
		}
	}, minio.RemoveObjectsOptions{})
	if err != nil {
		return b.failure("delete", "", err)
	}
	for result := range results {
		if result.Err != nil {
			return b.failure("delete", b.key(result.ObjectName), result.Err)
		}
	}
	return ctx.Err()
}

// failure says what an error of the client concerns, or is nil. A missing object is an
// fs.ErrNotExist. Wrong keys and a missing bucket, which no retry fixes, are an fs.ErrPermission.
func (b *Bucket) failure(operation, key string, err error) error {
	if err == nil {
		return nil
	}
	switch response := minio.ToErrorResponse(err); response.Code {
	case minio.NoSuchKey:
		err = fs.ErrNotExist
	case minio.NoSuchBucket:
		err = refusal("there is no bucket " + b.name + "; make it first")
	case minio.AccessDenied, minio.InvalidAccessKeyID, minio.SignatureDoesNotMatch:
		err = refusal(strings.TrimSuffix(response.Message, ".") +
			"\n  check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and what the bucket allows them")
	}
	return &fs.PathError{Op: operation, Path: b.URL() + "/" + key, Err: err}
}

type refusal string

func (r refusal) Error() string { return string(r) }

func (r refusal) Is(target error) bool { return target == fs.ErrPermission }
