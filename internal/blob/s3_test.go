package blob

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"instep/internal/testdb"
)

func TestBucketAddresses(t *testing.T) {
	t.Setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
	for address, want := range map[string]string{
		"s3://lake":       "s3://lake k http://127.0.0.1:1",
		"S3://lake//a/b/": "s3://lake/a/b a/b/k http://127.0.0.1:1",
		"s3://lake/a?endpoint=https://localhost:2/&region=x": "s3://lake/a a/k https://localhost:2",
	} {
		b, err := parseBucket(address)
		if err != nil {
			t.Fatalf("%s: %v", address, err)
		}
		if got := b.URL() + " " + b.object("k") + " " + b.client.EndpointURL().String(); got != want || b.key(b.object("k")) != "k" {
			t.Errorf("%s is read as %s, not %s", address, got, want)
		}
	}
	for _, address := range []string{
		"s3:///a", "s3://key:s3cret@lake", "s3://localhost:9000/lake", "s3://lake?secret=s3cret", "s3://lake?endpoint=localhost:1",
		"s3://lake?endpoint=http://key:s3cret@localhost", "s3://lake?endpoint=http://localhost/lake",
	} {
		if _, err := parseBucket(address); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestMetadataServiceCanBeTurnedOff(t *testing.T) {
	for _, name := range []string{"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"} {
		t.Setenv(name, "")
	}
	for disabled, want := range map[string]bool{"": true, "true": false, "TRUE": false} {
		t.Setenv("AWS_EC2_METADATA_DISABLED", disabled)
		if got := slices.ContainsFunc(providers(), func(p credentials.Provider) bool { _, is := p.(*credentials.IAM); return is }); got != want {
			t.Errorf("with AWS_EC2_METADATA_DISABLED=%s the provider of roles is listed: %v", disabled, got)
		}
	}
}

func TestProviderThatIsAway(t *testing.T) {
	var away atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/keys" && away.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		case r.URL.Path == "/keys":
			fmt.Fprint(w, `{"AccessKeyId": "k", "SecretAccessKey": "s", "Expiration": "2000-01-01T00:00:00Z"}`)
		case r.Header.Get("Authorization") == "":
			w.WriteHeader(http.StatusForbidden)
		default:
			w.WriteHeader(http.StatusNoContent)
		}
	}))
	defer server.Close()
	for _, variable := range append(new(testdb.S3).Env(), "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_CONTAINER_CREDENTIALS_FULL_URI="+server.URL+"/keys") {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	b, err := parseBucket("s3://lake?endpoint=" + server.URL)
	if err != nil {
		t.Fatal(err)
	}
	for _, down := range []bool{false, true, false} {
		away.Store(down)
		err := b.failure("delete", "k", b.client.RemoveObject(t.Context(), b.name, "k", minio.RemoveObjectOptions{}))
		if (err != nil) != down || errors.Is(err, fs.ErrPermission) {
			t.Fatalf("with the provider away=%t: got %v", down, err)
		}
	}
}
