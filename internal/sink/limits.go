package sink

import (
	"sync"
	"time"
)

const (
	// smallestLimit is a size that no broker refuses, so that a smaller request would fail all the same.
	smallestLimit = 64 << 10

	firstTransactionSize, largestTransactionSize = 1 << 20, 32 << 20
	// usualTransactionTimeout bounds how long consumers wait behind the transaction of a relay that died with no successor.
	usualTransactionTimeout = time.Minute
	// longestTransactionTimeout is a broker's default transaction.max.timeout.ms.
	shortestTransactionTimeout, longestTransactionTimeout = 5 * time.Second, 15 * time.Minute
)

// Limits is what sinks have learned of how much Kafka takes at once. It outlives a sink, so that a retry sends less.
// The zero Limits knows nothing yet. It is safe for concurrent use.
type Limits struct {
	mu sync.Mutex
	// request bounds requests, and record is the size of a lone record that no request could carry. Each is zero if unknown.
	request, record int
	// Both hold until expiry. They last longer each time, so that a broker's real limit is seldom tried again.
	expiry time.Time
	lasts  time.Duration

	transaction int
	timeout     time.Duration
}

// Forget lets large requests be tried again now.
func (l *Limits) Forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expiry = time.Time{}
}

// sizes returns the most that a request may carry, and the size from which a record is refused unsent, or zero.
func (l *Limits) sizes(configured int, now time.Time) (request, record int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.request == 0 || now.After(l.expiry) {
		return configured, 0
	}
	return min(configured, l.request), l.record
}

// requestFailed notes that a request of this size keeps going unanswered by a broker that can be reached.
func (l *Limits) requestFailed(size int, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.After(l.expiry) {
		l.request, l.record, l.lasts = size, 0, min(max(2*l.lasts, time.Minute), time.Hour)
	}
	l.request, l.expiry = max(min(l.request, size/2), smallestLimit), now.Add(l.lasts)
}

// recordFailed follows requestFailed, for a request that held a single record.
func (l *Limits) recordFailed(size int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.record == 0 || size < l.record {
		l.record = size
	}
}

// transactionLimits returns how many bytes of records a transaction takes, and the timeout to ask for.
func (l *Limits) transactionLimits() (size int, timeout time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.transaction == 0 {
		l.transaction, l.timeout = firstTransactionSize, usualTransactionTimeout
	}
	return l.transaction, l.timeout
}

// transactionEnded keeps transactions within a quarter of their timeout. One that cannot be smaller gets more time.
func (l *Limits) transactionEnded(size, records int, took, timeout time.Duration, committed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !committed && took >= timeout && records == 1 && size > smallestLimit:
		l.timeout = min(2*timeout, longestTransactionTimeout)
	case took > timeout/4:
		l.transaction = max(min(l.transaction, size)/4, smallestLimit)
	case committed && took < timeout/12:
		l.transaction, l.timeout = min(max(l.transaction, 2*size), largestTransactionSize), min(l.timeout, usualTransactionTimeout)
	}
}

// timeoutRefused follows a broker whose transaction.max.timeout.ms is lower. It reports whether there is more to try.
func (l *Limits) timeoutRefused() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	more := l.timeout > shortestTransactionTimeout
	l.timeout = max(l.timeout/2, shortestTransactionTimeout)
	return more
}
