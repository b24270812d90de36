package blob

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/minio/minio-go/v7"

	"instep/internal/liveness"
)

// watchedTransport gives up on a request in which nothing moves. The client then sends it again.
func watchedTransport(endpoint *url.URL) (*http.Transport, error) {
	transport, err := minio.DefaultTransport(endpoint.Scheme == "https")
	if err != nil {
		return nil, err
	}
	fresh := transport.Clone()
	fresh.DisableKeepAlives = true
	watcher := &liveness.Watcher{Answers: func(ctx context.Context) bool { return answers(ctx, fresh, endpoint) }}
	dialer := net.Dialer{Timeout: 10 * time.Second}
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		socket, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return watcher.Watch(socket), nil
	}
	return transport, nil
}

// answers takes any response for a sign of life, also a refusal.
func answers(ctx context.Context, transport *http.Transport, endpoint *url.URL) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, endpoint.String(), nil)
	if err != nil {
		return false
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close() // it is empty
	return true
}
