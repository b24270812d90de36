package blob

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// parseBucket reads s3://bucket/prefix, with the options endpoint and region. It does not connect.
func parseBucket(address string) (*Bucket, error) {
	const keysAdvice = "\n  give keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "s3" || u.Host == "" || u.User != nil || u.Port() != "" || strings.Contains(u.Host, ":") {
		return nil, errors.New("the URL is not s3://bucket/prefix" + keysAdvice + ", and another server as ?endpoint=https://host")
	}
	query := u.Query()
	for option := range query {
		if option != "endpoint" && option != "region" {
			return nil, errors.New("an s3:// URL has only the options endpoint and region" + keysAdvice)
		}
	}
	client, err := newClient(query.Get("endpoint"), query.Get("region"))
	if err != nil {
		return nil, err
	}
	return &Bucket{client: client, name: u.Host, prefix: strings.Trim(path.Clean("/"+u.Path), "/")}, nil
}

// newClient finds the credentials, and an endpoint or a region that is not given, as AWS's own tools do.
func newClient(endpointURL, region string) (*minio.Client, error) {
	if endpointURL == "" {
		endpointURL = firstEnv("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
	}
	if region == "" {
		region = firstEnv("AWS_REGION", "AWS_DEFAULT_REGION")
	}
	endpoint, err := url.Parse(cmp.Or(endpointURL, "https://s3.amazonaws.com"))
	if err != nil || !isEndpoint(endpoint) {
		return nil, errors.New("the S3 endpoint is not https://host or http://host:port")
	}
	transport, err := watchedTransport(endpoint)
	if err != nil {
		return nil, err
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds:      credentials.New(&strictChain{chain: credentials.Chain{Providers: providers()}}),
		Secure:     endpoint.Scheme == "https",
		MaxRetries: 4,
		Transport:  transport,
		Region:     region,
	})
	if err != nil {
		return nil, fmt.Errorf("the S3 endpoint is wrong: %w", err)
	}
	return client, nil
}

func isEndpoint(u *url.URL) bool {
	return (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.User == nil && strings.Trim(u.Path, "/") == ""
}

// firstEnv returns the value of the first of some environment variables that has one.
func firstEnv(names ...string) string {
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			return value
		}
	}
	return ""
}

// providers are asked in turn. The client's provider of roles ignores AWS_EC2_METADATA_DISABLED, and
// asks the instance's metadata service unless the environment names another source.
func providers() []credentials.Provider {
	all := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	elsewhere := firstEnv("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI")
	if elsewhere == "" && strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		return all
	}
	return append(all, &credentials.IAM{Client: &http.Client{Timeout: 5 * time.Second}})
}

// strictChain fails once keys that it has had cannot be renewed. The client's own chain would sign as
// nobody, and a moment without the provider would look like a final refusal by the bucket.
type strictChain struct {
	chain   credentials.Chain
	hadKeys bool
}

func (c *strictChain) IsExpired() bool { return c.chain.IsExpired() }

func (c *strictChain) Retrieve() (credentials.Value, error) { return c.chain.Retrieve() }

func (c *strictChain) RetrieveWithCredContext(context *credentials.CredContext) (credentials.Value, error) {
	keys, err := c.chain.RetrieveWithCredContext(context)
	if c.hadKeys && keys.AccessKeyID == "" {
		return keys, errors.New("the keys for S3 have expired, and their provider does not give new ones")
	}
	c.hadKeys = keys.AccessKeyID != ""
	return keys, err
}
