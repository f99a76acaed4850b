package doctor

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/segmentio/kafka-go/protocol/metadata"

	"github.com/outbox-relay/outbox-relay/internal/kafka/broker"
)

func (e *exam) connectKafka(ctx context.Context) ([]Finding, error) {
	cluster, err := e.kafka.Cluster(ctx, nil)
	switch {
	case errors.Is(err, broker.ErrAuthentication):
		return problem(Failed, "correct kafka.sasl, or the client certificate in kafka.tls", "%v", err), nil
	case err != nil:
		return problem(Failed, "correct kafka.brokers or kafka.tls, or open the way to the brokers", "%v", err), nil
	}
	e.cluster = &cluster
	return found(Passed, "connected to cluster %s", cluster.ID), nil
}

func (e *exam) checkBrokers(ctx context.Context) ([]Finding, error) {
	addrs := slices.Compact(slices.Sorted(slices.Values(slices.Concat(e.cluster.Brokers, e.cfg.Kafka.Brokers))))
	problems := make([][]Finding, len(addrs))
	var calls sync.WaitGroup
	for i, addr := range addrs {
		calls.Go(func() { problems[i] = e.checkBroker(ctx, addr) })
	}
	calls.Wait()
	return orPassed(slices.Concat(problems...), "every advertised broker answers (%d)", len(e.cluster.Brokers)), nil
}

func (e *exam) checkBroker(ctx context.Context, addr string) []Finding {
	switch _, err := broker.Call[*metadata.Response](ctx, e.kafka, addr, &metadata.Request{TopicNames: []string{}}); {
	case err == nil:
		return nil
	case slices.Contains(e.cluster.Brokers, addr):
		return problem(Failed, "set that broker's advertised.listeners to an address that this machine reaches, or open the way to it",
			"an advertised broker does not answer: %v", err)
	default:
		return problem(Warned, "correct kafka.brokers, or start that broker", "one of kafka.brokers does not answer: %v", err)
	}
}
