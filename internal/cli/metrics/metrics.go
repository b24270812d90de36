// Package metrics serves /metrics and /healthz, and defines the metrics of apply and run.
package metrics

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"instep/internal/cli/command"
)

// RegisterListen adds the flag --listen.
func RegisterListen(cmd *cobra.Command, address *string) {
	cmd.Flags().StringVar(address, "listen", "", "serve /metrics and /healthz at this `address`")
}

// Serve serves /metrics and /healthz, if there is an address, until stop is called.
// The process is healthy unless problems is set and gives some.
func Serve(ctx context.Context, address string, metrics []prometheus.Collector, problems func() []string) (stop func(), err error) {
	if address == "" {
		return func() {}, nil
	}
	if strings.ContainsAny(address, "=@/ ") { // it may have a password, which the error would show in pieces
		return nil, command.Usagef("--listen takes a host and a port, as in 127.0.0.1:9187")
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics: %w", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics...)
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if problems != nil {
			if found := problems(); found != nil {
				http.Error(w, strings.Join(found, "\n"), http.StatusServiceUnavailable)
				return
			}
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // it ends by being closed
	return func() { _ = server.Close() }, nil
}
