package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/outbox-relay/outbox-relay/internal/checkpoint"
	"github.com/outbox-relay/outbox-relay/internal/config"
	"github.com/outbox-relay/outbox-relay/internal/decode"
	"github.com/outbox-relay/outbox-relay/internal/event"
	"github.com/outbox-relay/outbox-relay/internal/mapping"
	"github.com/outbox-relay/outbox-relay/internal/postgres"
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
	columns := s.table.Complete(relation.Columns, s.row.get().Layout)
	if err := s.checkColumnList(ctx, columns); err != nil {
		return err
	}
	router, err := s.out.Bind(columns)
	if err != nil {
		return s.olderShapeGap(columns, err)
	}
	s.shapes[relation.RelationID] = router
	return nil
}

// checkColumnList keeps a mapped column that the publication leaves out from passing for one that did not exist yet.
func (s *streamer) checkColumnList(ctx context.Context, columns []event.Column) error {
	lacks := func(name string) bool {
		return !slices.ContainsFunc(columns, func(c event.Column) bool { return c.Name == name })
	}
	if !slices.ContainsFunc(s.cfg.Mapping().Columns(), lacks) {
		return nil
	}
	state, err := ask(ctx, s.attempt, s.publication.Inspect)
	if err == nil && state.Fault != "" {
		return event.Mistakef("%s: map only the columns that it sends, or run: %s", state.Fault, state.Fix)
	}
	return err
}

// olderShapeGap stops at rows that cannot even be parked, as nothing says which key they hold back.
func (s *streamer) olderShapeGap(columns []event.Column, cause error) *Gap {
	why, setting := cause.Error(), "outbox.columns.key"
	if missing, ok := errors.AsType[*mapping.MissingColumnError](cause); ok {
		why, setting = fmt.Sprintf("they have no column %q", missing.Column), missing.Setting
	}
	var names []string
	for _, column := range columns {
		names = append(names, column.Name)
	}
	return gapf(checkpoint.GapOlderShape, "the next rows in the slot were written to an older shape of %s, which hides their key or topic (%s). "+
		"The slot keeps them: until the relay has caught up, run it with %s set to use only their columns (%s), "+
		"and add any such column that the table has lost to it again", s.table.Name, why, setting, strings.Join(names, ", "))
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
