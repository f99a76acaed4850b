package status

import (
	"context"
	_ "embed"
	"html/template"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/outbox-relay/outbox-relay/internal/config"
)

const (
	// freshFor is how long one reading serves every visitor.
	freshFor = 2 * time.Second
	// readLimit leaves time to answer before the server's own limit.
	readLimit = 6 * time.Second
)

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	// The odd pieces are what stood between backticks.
	"pieces": func(text string) []string { return strings.Split(text, "`") },
	"odd":    func(i int) bool { return i%2 == 1 },
}).Parse(pageSource))

// page has one connection open at most, and opens one every freshFor at most, however many ask.
type page struct {
	cfg *config.Config

	mu     sync.Mutex
	latest *Report
	expiry time.Time
}

// Page shows the report as HTML that refreshes itself. It does nothing until it is asked.
func Page(cfg *config.Config) http.Handler { return &page{cfg: cfg} }

func (p *page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	latest := p.read(r.Context())
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:")
	w.Header().Set("Cache-Control", "no-store")
	if latest == nil {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	// Only a visitor who has left makes this fail.
	_ = pageTemplate.Execute(w, struct {
		Name   string
		Report *Report
	}{p.cfg.Name, latest})
}

// read returns nil if the database cannot be read. The cause goes to the log, as it may name hosts and roles.
func (p *page) read(ctx context.Context) *Report {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Now().Before(p.expiry) {
		return p.latest
	}
	// Others share the result, so it must not depend on this visitor's patience.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readLimit)
	defer cancel()
	var err error
	if p.latest, err = Read(ctx, p.cfg); err != nil {
		slog.Warn("the status page cannot read the database", "error", err)
	}
	p.expiry = time.Now().Add(freshFor)
	return p.latest
}
