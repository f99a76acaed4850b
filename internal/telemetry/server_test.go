package telemetry

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

func TestRoutes(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "example"}))
	handler := routes(registry, Probes{
		Healthy: func() error { return nil },
		Ready:   func() error { return errors.New("starting") },
	}, nil)
	for _, c := range []struct {
		method, path string
		status       int
		body         string
	}{
		{"GET", "/metrics", http.StatusOK, "example 0"},
		{"GET", "/healthz", http.StatusOK, "ok"},
		{"GET", "/readyz", http.StatusServiceUnavailable, "starting"},
		{"GET", "/", http.StatusNotFound, "not found"},
		{"POST", "/metrics", http.StatusMethodNotAllowed, "Not Allowed"},
	} {
		got := httptest.NewRecorder()
		handler.ServeHTTP(got, httptest.NewRequestWithContext(t.Context(), c.method, c.path, nil))
		if got.Code != c.status || !strings.Contains(got.Body.String(), c.body) {
			t.Errorf("%s %s = %d %q, want %d %q", c.method, c.path, got.Code, got.Body, c.status, c.body)
		}
	}
}

func TestBusyAddressIsAConfigError(t *testing.T) {
	other := httptest.NewServer(http.NotFoundHandler())
	defer other.Close()
	_, err := Serve(t.Context(), other.Listener.Addr().String(), prometheus.NewRegistry(), Probes{}, nil)
	if _, ok := errors.AsType[*event.Mistake](err); !ok || !strings.Contains(err.Error(), "http.listen") {
		t.Fatalf("got %v, want a config error that names http.listen", err)
	}
}
