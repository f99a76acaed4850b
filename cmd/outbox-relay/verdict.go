package main

import "github.com/outbox-relay/outbox-relay/internal/report"

// verdict is a report that may hold a finding.
type verdict interface {
	report.Report
	Failure() error
}

// printVerdict prints the whole report, and then fails if it holds a finding.
func (a *app) printVerdict(result verdict) error {
	if err := a.print(result); err != nil {
		return err
	}
	return result.Failure()
}
