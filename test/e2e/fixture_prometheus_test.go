package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

// prometheusServer scrapes processes and evaluates the project's alert rules.
type prometheusServer struct {
	t    *testing.T
	addr string
}

func startPrometheus(t *testing.T, jobs map[string][]*bed.Relay) prometheusServer {
	t.Helper()
	config := fmt.Sprintf("global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [%q]\nscrape_configs:\n", filepath.Join(bed.Root(t), alertsPath))
	for job, processes := range jobs {
		config += fmt.Sprintf("- job_name: %s\n  static_configs:\n", job)
		for _, process := range processes {
			config += fmt.Sprintf("  - {targets: [%q], labels: {namespace: shop}}\n", process.HTTP)
		}
	}
	p := prometheusServer{t, bed.FreeAddr(t)}
	bed.Start(t, "prometheus", exec.Command(bed.Service(t, "prometheus"), "--web.listen-address="+p.addr,
		"--config.file="+bed.WriteFile(t, "prometheus.yaml", config), "--storage.tsdb.path="+bed.TempDir(t)))
	return p
}

// query returns one label of each series in an expression's result, sorted.
func (p prometheusServer) query(expr, label string) (values []string, err error) {
	response, err := http.PostForm("http://"+p.addr+"/api/v1/query", url.Values{"query": {expr}})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Metric map[string]string }
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
		return nil, errors.Join(fmt.Errorf("%s: %s %s", expr, response.Status, answer.Error), err)
	}
	for _, series := range answer.Data.Result {
		values = append(values, series.Metric[label])
	}
	slices.Sort(values)
	return values, nil
}

// awaitData waits until an expression has a result, and returns it as query does.
func (p prometheusServer) awaitData(expr, label string) (values []string) {
	p.t.Helper()
	bed.Retry(p.t, func() (err error) {
		if values, err = p.query(expr, label); err == nil && len(values) == 0 {
			return fmt.Errorf("no data for %s", expr)
		}
		return err
	})
	return values
}

// awaitAlerts waits until just these alerts are pending or firing.
func (p prometheusServer) awaitAlerts(want ...string) {
	p.t.Helper()
	bed.Retry(p.t, func() error {
		got, err := p.query("ALERTS", "alertname")
		if err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("the alerts are %v, want %v", got, want)
		}
		return err
	})
}
