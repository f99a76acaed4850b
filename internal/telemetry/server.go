package telemetry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

const (
	requestTimeout = 10 * time.Second
	keepAlive      = 2 * time.Minute
	drainTimeout   = time.Second
)

// Probes answer /healthz and /readyz. An error's text goes to whoever asks, so it must hold no secret.
type Probes struct {
	// Healthy fails only when a restart would help.
	Healthy func() error
	Ready   func() error
}

// Serve answers GET requests for /metrics, the probes and, unless page is nil, /.
// It goes on after ctx ends, so that probes pass during an orderly shutdown, until stop is called.
func Serve(ctx context.Context, listen string, gatherer prometheus.Gatherer, probes Probes, page http.Handler) (stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
	if err != nil {
		return nil, event.Mistakef("%w: set http.listen to a free address of this machine", err)
	}
	server := &http.Server{
		Handler:      routes(gatherer, probes, page),
		ReadTimeout:  requestTimeout,
		WriteTimeout: requestTimeout,
		IdleTimeout:  keepAlive,
	}
	slog.Info("serving metrics and health checks", "address", listener.Addr().String())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			slog.Error("the HTTP server stopped", "error", err)
		}
	})
	return func() {
		drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
		defer cancel()
		if server.Shutdown(drain) != nil {
			_ = server.Close()
		}
		serving.Wait()
	}, nil
}

func routes(gatherer prometheus.Gatherer, probes Probes, page http.Handler) http.Handler {
	mux := http.NewServeMux()
	// A compressor would hold more memory than the few kilobytes of text are worth.
	mux.Handle("GET /metrics", promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{DisableCompression: true}))
	mux.Handle("GET /healthz", probe(probes.Healthy))
	mux.Handle("GET /readyz", probe(probes.Ready))
	if page != nil {
		mux.Handle("GET /{$}", page)
	}
	return mux
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}
