package doctor

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/retry"
)

// coordinatorWait is how long a cluster may take to set up its first producer id or transaction.
const coordinatorWait = 20 * time.Second

// checkProducer applies to either delivery, since parked and replayed events are written outside transactions.
func (e *exam) checkProducer(ctx context.Context) ([]Finding, error) {
	err := awaitCoordinator(ctx, func() error {
		_, _, err := e.kafka.InitProducer(ctx, "", "", time.Minute)
		return err
	})
	if errors.Is(err, kafka.ClusterAuthorizationFailed) {
		return problem(Failed, e.kafka.ProducerFix(err, ""), "the relay may not write idempotently"), nil
	}
	if err != nil {
		return nil, err
	}
	return found(Passed, "the relay may write idempotently"), nil
}

func (e *exam) needsTransactions() string {
	return cmp.Or(unless(e.cfg.Kafka.Delivery == config.ExactlyOnce, "kafka.delivery is "+e.cfg.Kafka.Delivery), e.needsKafka())
}

func (e *exam) checkExactlyOnce(ctx context.Context) ([]Finding, error) {
	id := e.cfg.Kafka.PositionTopic
	switch err := awaitCoordinator(ctx, func() error { return e.kafka.CheckTransactionalID(ctx, id) }); {
	case errors.Is(err, kafka.TransactionalIDAuthorizationFailed):
		return problem(Failed, e.kafka.ProducerFix(err, id), "the relay may not use the transactional id %s", id), nil
	case errors.Is(err, kafka.GroupCoordinatorNotAvailable):
		return problem(Failed, "start the brokers that are down, or lower transaction.state.log.replication.factor and transaction.state.log.min.isr to the number of brokers",
			"no broker coordinates transactions"), nil
	case err != nil:
		return problem(Failed, "use a cluster that supports transactions, or set kafka.delivery to "+config.AtLeastOnce, "%v", err), nil
	}
	return found(Passed, "the relay may use the transactional id %s", id), nil
}

// awaitCoordinator repeats a call while the cluster says that it is getting ready.
func awaitCoordinator(ctx context.Context, call func() error) error {
	backoff := retry.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for started := time.Now(); ; {
		err := call()
		starting := errors.Is(err, kafka.GroupCoordinatorNotAvailable) || errors.Is(err, kafka.GroupLoadInProgress)
		if !starting || time.Since(started) > coordinatorWait || backoff.Wait(ctx) != nil {
			return err
		}
	}
}
