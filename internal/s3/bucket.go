// Package s3 reads an s3:// URL, and finds its server and credentials as AWS's own tools do.
package s3

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// Bucket is a folder in a bucket. Keys are relative to that folder.
type Bucket struct {
	Client *minio.Client
	Name   string
	// Prefix has no slash at either end, and may be empty.
	Prefix string
}

// Parse reads s3://bucket/prefix, with the options endpoint and region. It does not connect, and its
// error never quotes the URL.
func Parse(address string) (*Bucket, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "s3" || u.Host == "" || u.User != nil || u.Port() != "" || strings.Contains(u.Host, ":") {
		return nil, errors.New("the URL is not s3://bucket/prefix\n  give keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and another server as ?endpoint=https://host")
	}
	query := u.Query()
	for option := range query {
		if option != "endpoint" && option != "region" {
			return nil, errors.New("an s3:// URL has only the options endpoint and region\n  give keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
		}
	}
	endpoint, err := url.Parse(cmp.Or(query.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	if err != nil || endpoint.Host == "" || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, errors.New("the S3 endpoint is not https://host or http://host:port")
	}
	transport, err := watchedTransport(endpoint)
	if err != nil {
		return nil, err
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds: credentials.New(&steadyChain{Chain: credentials.Chain{Providers: providers()}}), Secure: endpoint.Scheme == "https", MaxRetries: 4, Transport: transport,
		Region: cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	})
	if err != nil {
		return nil, fmt.Errorf("the S3 endpoint is wrong: %w", err)
	}
	return &Bucket{client, u.Host, strings.Trim(path.Clean("/"+u.Path), "/")}, nil
}

// providers are asked in turn. The client's provider of roles ignores AWS_EC2_METADATA_DISABLED, and
// asks the instance's metadata service unless the environment names another source.
func providers() []credentials.Provider {
	all := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	elsewhere := cmp.Or(os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"), os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"), os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI"))
	if elsewhere == "" && strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		return all
	}
	return append(all, &credentials.IAM{Client: &http.Client{Timeout: 5 * time.Second}})
}

// steadyChain fails once keys that it has had cannot be renewed. The client's own chain would sign as
// nobody, and a moment without the provider would look like a final refusal by the bucket.
type steadyChain struct {
	credentials.Chain
	hadKeys bool
}

func (c *steadyChain) RetrieveWithCredContext(context *credentials.CredContext) (credentials.Value, error) {
	keys, err := c.Chain.RetrieveWithCredContext(context)
	if c.hadKeys && keys.AccessKeyID == "" {
		return keys, errors.New("the keys for S3 have expired, and their provider does not give new ones")
	}
	c.hadKeys = keys.AccessKeyID != ""
	return keys, err
}

// URL is the folder's, without options.
func (b *Bucket) URL() string { return "s3://" + b.Name + strings.TrimSuffix("/"+b.Prefix, "/") }

// Object is the name in the bucket for a key.
func (b *Bucket) Object(key string) string { return path.Join(b.Prefix, key) }

// Key is the reverse of Object.
func (b *Bucket) Key(object string) string { return strings.TrimPrefix(object, b.Prefix+"/") }

// Failure says what an error of the client concerns, or is nil. A missing object is an
// fs.ErrNotExist. Wrong keys and a missing bucket, which no retry mends, are an fs.ErrPermission.
func (b *Bucket) Failure(operation, key string, err error) error {
	if err == nil {
		return nil
	}
	switch response := minio.ToErrorResponse(err); response.Code {
	case minio.NoSuchKey:
		err = fs.ErrNotExist
	case minio.NoSuchBucket:
		err = refusal("there is no bucket " + b.Name + "; make it first")
	case minio.AccessDenied, minio.InvalidAccessKeyID, minio.SignatureDoesNotMatch:
		err = refusal(strings.TrimSuffix(response.Message, ".") + "\n  check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and what the bucket allows them")
	}
	return &fs.PathError{Op: operation, Path: b.URL() + "/" + key, Err: err}
}

type refusal string

func (r refusal) Error() string        { return string(r) }
func (r refusal) Is(target error) bool { return target == fs.ErrPermission }
