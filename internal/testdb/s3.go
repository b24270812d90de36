package testdb

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// What an S3 server is started with.
const (
	S3Bucket    = "instep"
	S3AccessKey = "instep"
	S3SecretKey = "s3cret-of-the-bucket"
	s3Region    = "us-east-1"
)

// S3 is a running SeaweedFS with one bucket. It refuses a client that lacks the keys.
type S3 struct {
	Endpoint string // http://host:port
	Client   *minio.Client

	dir     string
	sockets []string // which SeaweedFS puts in /tmp, whatever it is told
	process process
}

// StartS3 makes a new server.
func StartS3(ctx context.Context) (s *S3, err error) {
	weed, err := findTool("weed", "seaweedfs", cached("seaweedfs", "bin", "weed"), "weed")
	if err != nil {
		return nil, err
	}
	s = &S3{}
	s.dir, err = os.MkdirTemp("", "instep-s3-")
	if err != nil {
		return nil, err
	}
	err = s.start(ctx, weed)
	if err != nil {
		err = startFailure("seaweedfs", s.dir, err)
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *S3) start(ctx context.Context, weed string) error {
	keys := filepath.Join(s.dir, "keys.json")
	identities := fmt.Sprintf(`{"identities": [{"name": "instep", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin"]}]}`, S3AccessKey, S3SecretKey)
	if err := os.WriteFile(keys, []byte(identities), 0o600); err != nil {
		return err
	}
	args := []string{
		"-logtostderr", "server", "-s3", "-dir=" + s.dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.peers=none", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=0", "-s3.config=" + keys, "-s3.iam=false", "-s3.port.iceberg=0",
		"-filer.localSocket=" + filepath.Join(s.dir, "filer.sock"), "-s3.localSocket=" + filepath.Join(s.dir, "s3.sock"),
	}
	var taken []string
	for _, option := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc", "s3.port"} {
		address, err := FreeAddress(ctx)
		for err == nil && slices.Contains(taken, address) {
			address, err = FreeAddress(ctx)
		}
		if err != nil {
			return err
		}
		_, port, _ := net.SplitHostPort(address)
		args, taken = append(args, "-"+option+"="+port), append(taken, address)
		if part, grpc := strings.CutSuffix(option, ".port.grpc"); grpc {
			s.sockets = append(s.sockets, "/tmp/seaweedfs-"+part+"-grpc-"+port+".sock")
		}
	}
	address := taken[len(taken)-1]
	client, err := minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(S3AccessKey, S3SecretKey, ""), Region: s3Region, MaxRetries: 1})
	if err != nil {
		return err
	}
	s.Endpoint, s.Client = "http://"+address, client
	log, err := openLog(s.dir)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(weed, args...)
	cmd.Dir = s.dir
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.Env = []string{"HOME=" + s.dir, "TMPDIR=" + s.dir, "AWS_EC2_METADATA_DISABLED=true", "WEED_MASTER_VOLUME_GROWTH_COPY_1=1"}
	return s.process.start(ctx, cmd, os.Kill, func(ctx context.Context) error {
		_ = client.MakeBucket(ctx, S3Bucket, minio.MakeBucketOptions{}) // the write tells
		_, err := client.PutObject(ctx, S3Bucket, "ready", strings.NewReader("ready"), int64(len("ready")), minio.PutObjectOptions{})
		return err
	})
}

// Close ends the server and removes its files.
func (s *S3) Close() {
	s.process.kill()
	for _, path := range append(s.sockets, s.dir) {
		_ = os.RemoveAll(path)
	}
}

// URL is the address of a folder in the bucket.
func (s *S3) URL(prefix string) string {
	return "s3://" + S3Bucket + "/" + prefix + "?endpoint=" + s.Endpoint
}

// Env is the environment for a client. It gives the keys, and leaves no way to any other server.
func (s *S3) Env() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + S3AccessKey, "AWS_SECRET_ACCESS_KEY=" + S3SecretKey, "AWS_SESSION_TOKEN=", "AWS_REGION=" + s3Region,
		"AWS_ENDPOINT_URL_S3=" + s.Endpoint, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull, "AWS_EC2_METADATA_DISABLED=true",
		"AWS_WEB_IDENTITY_TOKEN_FILE=", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=", "AWS_CONTAINER_CREDENTIALS_FULL_URI=",
	}
}
