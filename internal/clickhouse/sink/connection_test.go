package sink_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
)

func TestInsertsAreWaitedFor(t *testing.T) {
	c, g := newCopy(t, false), orders(int32Type)
	// The log has only the settings that differ from the default, so the URL's would show.
	c.connectTo(server.URL(c.config.Address.Database) + "?async_insert=1&wait_for_async_insert=0&max_threads=3")
	c.write(c.shown(g), g, change.Insert, []int64{1, 2})
	c.query("SYSTEM FLUSH LOGS query_log")
	c.expect("SELECT count(), countIf(Settings['max_threads'] = '3'), countIf(Settings['wait_for_async_insert'] = '0' OR Settings['async_insert'] != '0') "+
		"FROM system.query_log WHERE type = 'QueryFinish' AND query_kind = 'Insert' AND has(databases, '$db')", "2\t2\t0")
}

func TestWrongPassword(t *testing.T) {
	c := newCopy(t, false)
	place := "@" + server.Addr + "/" + c.config.Address.Database
	for _, account := range []string{"guarded:hunter2", "nobody:hunter2", "guarded"} {
		c.connectTo("clickhouse://" + account + place)
		_, err := c.Open(t.Context())
		if _, fatal := errors.AsType[contract.Fatal](err); !fatal || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), server.Addr) {
			t.Errorf("%s gives %v, want a Fatal that names the server and not the password", account, err)
		}
	}
	c.connectTo("clickhouse://guarded:s3cret" + place)
	c.writer()
}

func TestTLS(t *testing.T) {
	c, g := newCopy(t, false), orders(int32Type)
	certificate := selfSigned(t)
	url := "clickhouse://default@" + terminateTLS(t, certificate) + "/" + c.config.Address.Database + "?secure=true"

	c.connectTo(url)
	_, err := c.Open(t.Context())
	if _, refused := errors.AsType[*tls.CertificateVerificationError](err); !refused {
		t.Errorf("an unknown certificate gives %v", err)
	}
	c.connectTo(url + "&skip_verify=true")
	c.write(c.shown(g), g, change.Insert, []int64{1, 2})
	c.expect("SELECT * FROM $db.orders", "1\t2")

	if runtime.GOOS != "linux" {
		return // SSL_CERT_FILE may be ignored
	}
	// A process reads the trusted certificates once, so trusting this one takes another.
	trusted := filepath.Join(t.TempDir(), "trusted.pem")
	c.must(os.WriteFile(trusted, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}), 0o600))
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), "SSL_CERT_FILE="+trusted, connectVariable+"="+url)
	if out, err := child.CombinedOutput(); err != nil {
		t.Errorf("a trusted certificate gives %v: %s", err, out)
	}
}

func selfSigned(t *testing.T) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

// terminateTLS returns the address of a proxy that speaks TLS in front of the server.
func terminateTLS(t *testing.T, certificate tls.Certificate) string {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{certificate}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	pass := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(to, from) // it ends when either side hangs up
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := net.Dial("tcp", server.Addr)
			if err != nil {
				client.Close()
				continue
			}
			go pass(upstream, client)
			go pass(client, upstream)
		}
	}()
	return listener.Addr().String()
}
