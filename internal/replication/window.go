package replication

import "time"

const (
	firstWindow, smallestWindow, openWindow = 1 << 20, 64 << 10, 1 << 30
	shortestLook                            = 10 * time.Millisecond
	// A message that waits for longQueue, or for a round trip if that is shorter, shows that the window holds the server back.
	longQueue = 5 * time.Millisecond
)

// window keeps a short queue at the server: it widens while every message waits there, and narrows while some do not.
// Either way the link carries all that the server can make.
type window struct {
	// size is zero while the kernel sizes the window.
	size int

	// The rest describes the time since size last changed.
	since         time.Time
	gathered      int
	shortestQueue time.Duration
}

// next returns the size to set. It must be set before each read, since the kernel sometimes overrides it.
func (w *window) next(now time.Time, roundTrip, queued time.Duration) int {
	w.shortestQueue = min(w.shortestQueue, queued)
	size, span := w.size, now.Sub(w.since)
	switch {
	case size == 0:
		size = firstWindow
	case span < max(2*roundTrip, shortestLook):
		return size
	case w.shortestQueue > min(roundTrip, longQueue):
		// A window that goes unused, as when Kafka is the limit, must not grow for ever.
		size = min(size*115/100, 3*int(time.Duration(w.gathered)*roundTrip/span))
	default:
		size = size * 85 / 100
	}
	*w = window{size: max(size, smallestWindow), since: now, shortestQueue: time.Hour}
	return w.size
}

// open returns the size that lifts the limit, or zero if there is none.
func (w *window) open() int {
	if w.size == 0 {
		return 0
	}
	w.size = 0
	return openWindow
}
