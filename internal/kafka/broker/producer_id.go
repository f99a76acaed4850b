package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/initproducerid"
)

// InitProducer gets a producer id: a fresh one, or a transactional id's with its next epoch, which fences its last holder.
// addr is that id's coordinator. Both are empty outside transactions, and the timeout is then unused.
func (c *Client) InitProducer(ctx context.Context, addr, transactionalID string, timeout time.Duration) (id int64, epoch int16, err error) {
	req := &initproducerid.Request{
		TransactionalID: transactionalID, TransactionTimeoutMs: int32(timeout.Milliseconds()), ProducerID: -1, ProducerEpoch: -1,
	}
	res, err := Call[*initproducerid.Response](ctx, c, addr, req)
	if err == nil {
		err = Code(res.ErrorCode)
	}
	if err != nil {
		return 0, 0, fmt.Errorf("get a producer id: %w", c.advise(err, transactionalID))
	}
	return res.ProducerID, res.ProducerEpoch, nil
}

func (c *Client) advise(err error, transactionalID string) error {
	if fix := c.ProducerFix(err, transactionalID); fix != "" {
		return fmt.Errorf("%w: %s", err, fix)
	}
	return err
}

// ProducerFix says what to do about a refusal of a producer or its transactional id, or nothing for another error.
func (c *Client) ProducerFix(err error, transactionalID string) string {
	const grant = "kafka-acls.sh --add --allow-principal User:NAME --operation "
	iam := c.cfg.SASL.Mechanism == "aws-msk-iam"
	switch code, _ := errors.AsType[kafka.Error](err); {
	case code == kafka.ClusterAuthorizationFailed && iam:
		return "allow kafka-cluster:WriteDataIdempotently on the cluster in the IAM policy"
	case code == kafka.ClusterAuthorizationFailed:
		return grant + "IdempotentWrite --cluster"
	case code == kafka.TransactionalIDAuthorizationFailed && iam:
		return "allow kafka-cluster:DescribeTransactionalId and kafka-cluster:AlterTransactionalId on " + transactionalID + " in the IAM policy"
	case code == kafka.TransactionalIDAuthorizationFailed:
		return grant + "Write --transactional-id " + transactionalID
	case code == kafka.InvalidTransactionTimeout:
		return "raise the brokers' transaction.max.timeout.ms"
	default:
		return ""
	}
}
