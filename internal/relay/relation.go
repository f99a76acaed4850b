package relay

import (
	"context"
	"fmt"

	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/decode"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
	"github.com/outbox-relay/outbox-relay/internal/replication"
)

// bind finds the mapped columns in a relation. The server describes it again after any change to the publication,
// so checking here keeps later events from overtaking a hole.
func (s *streamer) bind(ctx context.Context, relation *decode.Message) error {
	if ours, err := s.isOutbox(ctx, relation); err != nil || !ours {
		return err
	}
	fingerprint, err := ask(ctx, s.attempt, s.publication.Fingerprint)
	if err != nil {
		return err
	}
	if fingerprint != s.row.get().Fingerprint {
		return publicationGap()
	}
	columns := s.table.Complete(relation.Columns)
	router, err := s.table.Bind(columns)
	if err != nil {
		return fmt.Errorf("%w as the config maps it: the rows that come next were written to another shape of %s (%w)",
			replication.ErrUnreadable, s.table.Name, err)
	}
	s.shapes[relation.RelationID] = newShape(columns, router)
	return nil
}

// isOutbox also accepts a former table of the same name, whose rows may still be in the slot, and a partition,
// under whose name rows were written before the publication was set to use the root's.
func (s *streamer) isOutbox(ctx context.Context, relation *decode.Message) (bool, error) {
	named := config.TableName{Schema: relation.Schema, Name: relation.Name} == s.table.Name
	if same := named || relation.RelationID == s.table.OID; same || !s.table.Partitioned {
		return same, nil
	}
	return ask(ctx, s.attempt, func(ctx context.Context, db postgres.Querier) (bool, error) {
		return s.table.HasPartition(ctx, db, relation.RelationID)
	})
}
