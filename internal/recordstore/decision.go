package recordstore

import (
	"context"
	"errors"
	"time"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/results"
)

// Decide offers a decision under the first number from n that another pivot has not taken, and returns the one that was stored first.
func (s *Store) Decide(ctx context.Context, workID string, n int, offer *jobstate.Decision) (*jobstate.Decision, error) {
	if offer.Pivot != nil {
		if _, err := s.Apply(ctx, jobstate.Write{Key: jobstate.PivotFlagKey(workID), Record: &jobstate.Timestamp{At: time.Now().UTC()}}); err != nil {
			return nil, err
		}
	}
	for ; ; n++ {
		key := jobstate.DecisionKey(workID, n)
		if applied, err := s.Apply(ctx, jobstate.Write{Key: key, Record: offer}); applied || err != nil {
			return offer, err
		}
		if stored, err := s.ReadRecord[jobstate.Decision](ctx, key); err != nil || stored.Answers(offer) {
			return stored, err
		}
	}
}

// IsRolledBack reports whether a job's n-th decision is a rollback.
func (s *Store) IsRolledBack(ctx context.Context, workID string, n int) (bool, error) {
	var decision jobstate.Decision
	_, err := s.readUnresolved(ctx, jobstate.DecisionKey(workID, n), &decision)
	if errors.Is(err, results.ErrNotFound) {
		return false, nil
	}
	return err == nil && decision.Commit == nil && decision.Pivot == nil, err
}

func (s *Store) readPivots(ctx context.Context, workID string, decisionCount int) (pivots []jobstate.StepPath, _ error) {
	for n := range decisionCount {
		var decision jobstate.Decision
		switch _, err := s.readUnresolved(ctx, jobstate.DecisionKey(workID, n), &decision); {
		case errors.Is(err, results.ErrNotFound): // it has expired
		case err != nil:
			return nil, err
		case decision.Pivot != nil:
			pivots = append(pivots, *decision.Pivot)
		}
	}
	return pivots, nil
}
