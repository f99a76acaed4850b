//go:build browser

package e2e

import (
	"flag"
	"image"
	"image/color"
	"image/png"
	"math"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/outbox-relay/outbox-relay/test/bed"
)

var screenshotPath = flag.String("screenshot", "", "keep the status page's screenshot in this file")

func TestStatusPageInABrowser(t *testing.T) {
	f := setupOn(t, bed.StartPostgres(t, nil), sharedKafka())
	f.config = f.config.With(bed.Config{"name": "admissions", "source.wal_budget": "128MiB"})
	f.track()
	relay := f.start()
	f.awaitStoredMode("wal")
	// An open transaction makes the slot hold WAL, so that the gauge has something to show.
	f.db.Exec("CREATE TABLE filler (n int)")
	_, err := f.db.Begin().Exec(t.Context(), "INSERT INTO filler VALUES (1)")
	bed.Must(t, err)
	f.burnWAL(3)
	f.insertOversized("patient-1")
	f.insert(3, "patient-1")
	f.awaitParked(4)
	f.awaitSnapshot()

	var visits atomic.Int32
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: relay.HTTP})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if visits.Add(1); r.URL.Path != "/" {
			t.Errorf("the page asks for %s", r.URL)
		}
		proxy.ServeHTTP(w, r)
	}))
	defer front.Close()

	file := filepath.Join(bed.TempDir(t), "page.png")
	if *screenshotPath != "" {
		file = *screenshotPath
	}
	dom := bed.Output(t, chromium(t, "--dump-dom", "--screenshot="+file, front.URL))
	assertMentions(t, dom, "4 events are parked", "of 128 MiB", "<code>too_large</code></td><td>1", "<code>behind_parked</code></td><td>3")
	if strings.Contains(dom, "<script") || strings.Contains(dom, "//") || strings.Contains(dom, "patient-1") {
		t.Errorf("the page has a script, an address or a key:\n%s", dom)
	}
	percent, _ := strconv.ParseFloat(regexp.MustCompile(`aria-valuenow="(\d+)"`).FindStringSubmatch(dom)[1], 64)
	if drawn := drawnPercent(t, file); percent < 20 || math.Abs(drawn-percent) > 2 {
		t.Errorf("the gauge is drawn at %.0f%% for %.0f%%", drawn, percent)
	}

	visits.Store(0)
	browser := bed.Start(t, "chromium", chromium(t, "--dump-dom", "--virtual-time-budget=12000", front.URL))
	bed.Eventually(t, "the page to refresh itself", func() bool { return visits.Load() >= 2 })
	browser.Stop()
}

// chromium resolves no name, so it reaches nothing but the address that it is given.
func chromium(t *testing.T, args ...string) *exec.Cmd {
	return exec.Command(bed.Service(t, "chromium"), append([]string{
		"--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir=" + bed.TempDir(t), "--window-size=820,690", "--hide-scrollbars",
	}, args...)...)
}

// drawnPercent measures the gauge, on the line of pixels that has most of its bar's colour.
func drawnPercent(t *testing.T, path string) float64 {
	file, err := os.Open(path)
	bed.Must(t, err)
	defer file.Close()
	picture, err := png.Decode(file)
	bed.Must(t, err)
	var bar, track int
	for y := range picture.Bounds().Dy() {
		if filled := countInLine(picture, y, color.RGBA{0x37, 0x67, 0xd6, 0xff}); filled > bar {
			bar, track = filled, countInLine(picture, y, color.RGBA{0xe1, 0xe4, 0xea, 0xff})
		}
	}
	return 100 * float64(bar) / float64(max(bar+track, 1))
}

func countInLine(picture image.Image, y int, wanted color.RGBA) (count int) {
	for x := range picture.Bounds().Dx() {
		if color.RGBAModel.Convert(picture.At(x, y)) == wanted {
			count++
		}
	}
	return count
}
