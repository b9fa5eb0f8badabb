package recordstore

import (
	"context"
	"errors"
	"time"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/results"
)

// ReadPause returns a queue's pauses. The record is empty if the queue was never paused.
func (s *Store) ReadPause(ctx context.Context, queueName string) (*jobstate.Pause, error) {
	pause, err := s.ReadRecord[jobstate.Pause](ctx, jobstate.PauseKey(queueName))
	if errors.Is(err, results.ErrNotFound) {
		return &jobstate.Pause{}, nil
	} else if err == nil {
		pause.RemoveExpired(time.Now())
	}
	return pause, err
}

// UpdatePause applies update, which must be idempotent. The record is not encoded, so that a pause does not depend on the codec.
func (s *Store) UpdatePause(ctx context.Context, queueName string, update func(*jobstate.Pause)) (*jobstate.Pause, error) {
	return New(s.Store, nil).UpdateRecord[jobstate.Pause](ctx, jobstate.PauseKey(queueName), func(pause *jobstate.Pause) error {
		pause.RemoveExpired(time.Now())
		update(pause)
		return nil
	})
}
