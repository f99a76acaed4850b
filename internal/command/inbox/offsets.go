package inbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-relay/outbox-relay/internal/kafka/consumer"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
)

// offsetsMovedCode is the SQLSTATE of a failed compare-and-set in move_offsets.
const offsetsMovedCode = "OR001"

// errOffsetsMoved follows a former owner's last batch, a restore or an operator's UPDATE. Nothing was stored.
var errOffsetsMoved = errors.New("the offsets in the database have changed")

// storedOffset is a row of outbox_relay_inbox.offsets.
type storedOffset struct {
	topicID string
	next    int64
}

// storedOffsets is what the database holds for a consumer, as seen from one cluster.
type storedOffsets struct {
	rows map[consumer.Partition]storedOffset
	// here and elsewhere hold the topics that have rows for this cluster, and for any other.
	here, elsewhere map[string]bool
}

func (s *session) offsets(ctx context.Context, clusterID string) (storedOffsets, error) {
	if err := s.open(ctx); err != nil {
		return storedOffsets{}, err
	}
	stored := storedOffsets{map[consumer.Partition]storedOffset{}, map[string]bool{}, map[string]bool{}}
	var here bool
	var p consumer.Partition
	var row storedOffset
	rows, _ := s.conn.Query(ctx, `SELECT cluster_id = $2, topic, kafka_partition, topic_id, next_offset
		FROM outbox_relay_inbox.offsets WHERE consumer = $1`, s.cfg.Inbox.Consumer, clusterID)
	_, err := pgx.ForEachRow(rows, []any{&here, &p.Topic, &p.Index, &row.topicID, &row.next}, func() error {
		if here {
			stored.rows[p], stored.here[p.Topic] = row, true
		} else {
			stored.elsewhere[p.Topic] = true
		}
		return nil
	})
	if err != nil {
		return stored, fmt.Errorf("read the stored offsets: %w", err)
	}
	return stored, nil
}

// offsetUpdate holds the arguments of move_offsets.
type offsetUpdate struct {
	identity         consumer.Identity
	topics, topicIDs []string
	partitions       []int
	expected         []*int64
	wanted           []int64
}

// newOffsetUpdate makes arrays that are not nil, which would be NULL.
func newOffsetUpdate(identity consumer.Identity) *offsetUpdate {
	return &offsetUpdate{identity, []string{}, []string{}, []int{}, []*int64{}, []int64{}}
}

// add expects no row if expected is nil.
func (m *offsetUpdate) add(p consumer.Partition, expected *int64, wanted int64) {
	m.topics, m.topicIDs = append(m.topics, p.Topic), append(m.topicIDs, m.identity.TopicIDs[p.Topic])
	m.partitions, m.expected, m.wanted = append(m.partitions, p.Index), append(m.expected, expected), append(m.wanted, wanted)
}

func (m *offsetUpdate) arguments(consumer string) []any {
	return []any{consumer, m.identity.ClusterID, m.topics, m.partitions, m.topicIDs, m.expected, m.wanted}
}

func (m *offsetUpdate) store(ctx context.Context, db postgres.Querier, consumer string) error {
	if _, err := db.Exec(ctx, "SELECT outbox_relay_inbox.move_offsets($1, $2, $3, $4, $5, $6, $7)", m.arguments(consumer)...); err != nil {
		return fmt.Errorf("store the offsets: %w", explainMove(err))
	}
	return nil
}

func explainMove(err error) error {
	if postgres.HasCode(err, offsetsMovedCode) {
		return fmt.Errorf("%w: %s", errOffsetsMoved, postgres.Message(err))
	}
	return err
}
